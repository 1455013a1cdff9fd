# A Service alone picks a worker at random. These HAProxies pick the one with the fewest streams.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: melwire-balancer
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: melwire, app.kubernetes.io/component: balancer}
  template:
    metadata:
      labels: {app.kubernetes.io/name: melwire, app.kubernetes.io/component: balancer}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8404"}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 99
        fsGroup: 99
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: melwire, app.kubernetes.io/component: balancer}
      containers:
        - name: haproxy
          image: haproxy:2.6-alpine
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            # In full, since HAProxy's resolver has no search list.
            - {name: WORKER_NAME, value: melwire-worker.$(NAMESPACE).svc.cluster.local}
            - {name: WORKER_SLOTS, value: "64"}  # no fewer than the autoscaler's maxReplicas
            - {name: BALANCER_HOST, value: 0.0.0.0}
            - {name: BALANCER_PEM, value: /etc/melwire/tls/site.pem}  # HAProxy finds the key in site.pem.key
            - {name: STATUS_HOST, value: 0.0.0.0}
          ports:
            - {name: http, containerPort: 8800}
            - {name: grpc, containerPort: 8801}
            - {name: status, containerPort: 8404}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 2Gi}
          readinessProbe:
            httpGet: {path: /readyz, port: status}
            periodSeconds: 2
          livenessProbe:
            tcpSocket: {port: status}
          lifecycle:
            preStop:
              exec:
                command: [sleep, "5"]  # until the Service sends no more connections here
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /usr/local/etc/haproxy, readOnly: true}
            - {name: tls, mountPath: /etc/melwire/tls, readOnly: true}
      volumes:
        - name: config
          configMap: {name: melwire-balancer}
        - name: tls
          secret:
            secretName: melwire-tls
            defaultMode: 288  # 0440
            items:
              - {key: tls.crt, path: site.pem}
              - {key: tls.key, path: site.pem.key}
---
# Inside the cluster only. To expose it, make it a LoadBalancer: both ports use TLS.
apiVersion: v1
kind: Service
metadata:
  name: melwire
spec:
  selector: {app.kubernetes.io/name: melwire, app.kubernetes.io/component: balancer}
  ports:
    - {name: http, port: 8800}
    - {name: grpc, port: 8801}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: melwire-balancer
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: melwire, app.kubernetes.io/component: balancer}
