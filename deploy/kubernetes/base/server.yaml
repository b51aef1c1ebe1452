apiVersion: apps/v1
kind: Deployment
metadata:
  name: vaestream
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: vaestream}
  # A pod goes before its successor comes, so that an update needs no spare GPU.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  # Cluster DNS may cache for 30 s. The next pod stays until balancers and clients see this one.
  minReadySeconds: 40
  progressDeadlineSeconds: 1200
  template:
    metadata:
      labels: {app.kubernetes.io/name: vaestream}
    spec:
      # The preStop sleep, --drain-seconds, and 5 s to exit.
      terminationGracePeriodSeconds: 20
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: vaestream}
      containers:
        - name: server
          image: vaestream
          args:
            - serve
            - --listen=0.0.0.0:50051
            - --probe-listen=0.0.0.0:50052
            - --metrics=0.0.0.0:9090
            - --drain-seconds=10
            - --client-header=x-forwarded-for
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: probe, containerPort: 50052}
            - {name: metrics, containerPort: 9090}
          # The kubelet's gRPC probes speak no TLS, and take no port names.
          startupProbe:
            grpc: {port: 50052}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            grpc: {port: 50052, service: vaestream.v1.Decoder}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          # A draining server is NOT_SERVING, so this takes longer to fail than a drain can last.
          livenessProbe:
            grpc: {port: 50052}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 4
          lifecycle:
            # Lets the pod leave its Services before it starts to refuse sessions.
            preStop:
              sleep: {seconds: 5}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
# For a Gateway. kube-proxy balances connections, not streams: clients use the next, or the balancer.
apiVersion: v1
kind: Service
metadata:
  name: vaestream
spec:
  selector: {app.kubernetes.io/name: vaestream}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
---
# An address for each ready replica.
apiVersion: v1
kind: Service
metadata:
  name: vaestream-headless
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: vaestream}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: vaestream
spec:
  maxUnavailable: 1
  # A pod that never became ready must not block its node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: vaestream}
