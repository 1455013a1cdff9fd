# Workers keep no state. They are a StatefulSet only so that each keeps its copy of the model between starts.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: melwire-worker
spec:
  serviceName: melwire-worker
  podManagementPolicy: Parallel
  minReadySeconds: 35  # DNS is cached for 30 s, and the balancers must find one worker before the next is replaced
  selector:
    matchLabels: {app.kubernetes.io/name: melwire, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: melwire, app.kubernetes.io/component: worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8800"}
    spec:
      enableServiceLinks: false  # or the Service `melwire` would set MELWIRE_PORT to a URL
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30  # the notice, then 20 s of draining
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: melwire, app.kubernetes.io/component: worker}
      containers:
        - name: worker
          image: melwire
          env:
            - name: MELWIRE_API_KEY
              valueFrom:
                secretKeyRef: {name: melwire, key: api-key}
            - name: MELWIRE_WORKERS  # with no CPU limit, the default would count all the node's cores
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
            - {name: MELWIRE_ALLOW_PLAINTEXT, value: "1"}  # TLS ends at the balancers
            - {name: MELWIRE_DRAIN_NOTICE_SECONDS, value: "4"}
          ports:
            - {name: http, containerPort: 8800}
            - {name: grpc, containerPort: 8801}
          resources:
            requests: {cpu: "2", memory: 2Gi, ephemeral-storage: 6Gi}
            limits: {memory: 4Gi}  # and none on CPU, since throttling delays finals
          # /healthz answers while the model is downloaded and converted; /readyz does not.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: model, mountPath: /var/cache/melwire}
            - {name: uploads, mountPath: /var/spool/melwire}
            - {name: temporary, mountPath: /tmp}
      volumes:
        - {name: uploads, emptyDir: {sizeLimit: 6Gi}}  # on the node's disk
        - {name: temporary, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: model
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 8Gi}
---
# Headless: its name resolves to the ready workers, and the balancers choose among them.
apiVersion: v1
kind: Service
metadata:
  name: melwire-worker
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: melwire, app.kubernetes.io/component: worker}
  ports:
    - {name: http, port: 8800}
    - {name: grpc, port: 8801}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: melwire-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: melwire, app.kubernetes.io/component: worker}
