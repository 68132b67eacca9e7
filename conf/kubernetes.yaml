# A server and three workers over a bucket. Push the Dockerfile's image to your registry and name it
# below, put in your bucket, and then:
#
#   kubectl create secret generic sandbar \
#       --from-literal=SANDBAR_CLUSTER_SECRET="$(openssl rand -hex 32)" \
#       --from-literal=AWS_ACCESS_KEY_ID=... --from-literal=AWS_SECRET_ACCESS_KEY=...
#   kubectl apply --filename kubernetes.yaml
#   kubectl exec sandbar-server-0 -- cat /var/lib/sandbar/secure/admin-password
#   kubectl scale deployment sandbar-worker --replicas 10

apiVersion: v1
kind: ConfigMap
metadata:
  name: sandbar
data:
  config.properties: |
    server.host=0.0.0.0
    cluster.workers=sandbar-workers:8090
    cluster.secret=${ENV:SANDBAR_CLUSTER_SECRET}
    shutdown.grace-period=120s
    spiller-spill-path=/spill
    log.format=JSON
  delta.properties: |
    connector.name=delta_lake
    hive.metastore=file
    hive.metastore.catalog.dir=s3://my-bucket/warehouse
    delta.discover-tables=true
    s3.region=eu-west-1
---
# What clients connect to.
apiVersion: v1
kind: Service
metadata:
  name: sandbar
spec:
  selector: { app: sandbar, role: server }
  ports:
    - { name: postgres, port: 5433 }
    - { name: https, port: 8443 }
    - { name: flight, port: 32010 }
---
# Headless, so that its name has the address of each worker that is ready.
apiVersion: v1
kind: Service
metadata:
  name: sandbar-workers
spec:
  clusterIP: None
  selector: { app: sandbar, role: worker }
  ports:
    - { name: worker, port: 8090 }
---
# Its volume keeps the users and the certificate.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sandbar-server
spec:
  serviceName: sandbar
  replicas: 1
  selector:
    matchLabels: { app: sandbar, role: server }
  volumeClaimTemplates:
    - metadata: { name: state }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 1Gi }
  template:
    metadata:
      labels: { app: sandbar, role: server }
    spec:
      # Longer than shutdown.grace-period.
      terminationGracePeriodSeconds: 130
      securityContext: { runAsNonRoot: true, fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch }
      containers:
        - name: server
          image: registry.example.com/sandbar:0.1.0
          args: [serve, --conf, /etc/sandbar, --secure, /var/lib/sandbar/secure]
          envFrom:
            - secretRef: { name: sandbar }
          resources:
            limits: { cpu: "4", memory: 16Gi }
          startupProbe:
            httpGet: { path: /healthz, port: 8080 }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: 8080 }
            timeoutSeconds: 10
          readinessProbe:
            httpGet: { path: /readyz, port: 8080 }
            timeoutSeconds: 10
          volumeMounts:
            - { name: conf, mountPath: /etc/sandbar }
            - { name: spill, mountPath: /spill }
            - { name: state, mountPath: /var/lib/sandbar }
      volumes:
        - name: conf
          configMap:
            name: sandbar
            items:
              - { key: config.properties, path: config.properties }
              - { key: delta.properties, path: catalog/delta.properties }
        - { name: spill, emptyDir: {} }
---
# Workers keep nothing but their caches.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sandbar-worker
spec:
  replicas: 3
  selector:
    matchLabels: { app: sandbar, role: worker }
  template:
    metadata:
      labels: { app: sandbar, role: worker }
    spec:
      terminationGracePeriodSeconds: 130
      securityContext: { runAsNonRoot: true, fsGroup: 10001 }
      containers:
        - name: worker
          image: registry.example.com/sandbar:0.1.0
          args: [worker, --conf, /etc/sandbar]
          envFrom:
            - secretRef: { name: sandbar }
          # A worker takes its threads and its memory from these limits.
          resources:
            limits: { cpu: "8", memory: 32Gi }
          livenessProbe:
            httpGet: { path: /healthz, port: 8090 }
            timeoutSeconds: 10
          readinessProbe:
            httpGet: { path: /readyz, port: 8090 }
            periodSeconds: 2
            timeoutSeconds: 10
          volumeMounts:
            - { name: conf, mountPath: /etc/sandbar }
            - { name: spill, mountPath: /spill }
      volumes:
        - name: conf
          configMap:
            name: sandbar
            items:
              - { key: config.properties, path: config.properties }
              - { key: delta.properties, path: catalog/delta.properties }
        - { name: spill, emptyDir: {} }
