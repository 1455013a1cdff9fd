# kubectl apply -k deploy, once the namespace has the secrets `melwire` and `melwire-tls`. See docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: melwire
resources:
  - kubernetes/worker.yaml
  - kubernetes/balancer.yaml
  - kubernetes/autoscaler.yaml
configMapGenerator:
  - name: melwire-balancer
    files: [haproxy.cfg]
images:
  - name: melwire
    newName: registry.invalid/melwire  # where you pushed the image; a bare name would pull an unrelated image
    newTag: 0.1.0
