apiVersion: apps/v1
kind: Deployment
metadata:
  name: vaestream
spec:
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      initContainers:
        - name: fetch-weights
          image: docker.io/curlimages/curl:8.16.0
          command: [curl]
          args:
            - --fail
            - --fail-early
            - --location
            - --no-progress-meter
            - --retry
            - "5"
            # Gives up on a transfer that has stalled for a minute, and tries again.
            - --speed-time
            - "60"
            - --output-dir
            - /weights
            - --remote-name-all
            - $(WEIGHTS_URL)/config.json
            - $(WEIGHTS_URL)/diffusion_pytorch_model.safetensors
          envFrom:
            - configMapRef: {name: vaestream-weights}
          volumeMounts:
            - {name: weights, mountPath: /weights}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 1Gi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      containers:
        - name: server
          envFrom:
            - configMapRef: {name: vaestream-weights}
          volumeMounts:
            - {name: weights, mountPath: /weights, readOnly: true}
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {memory: 16Gi, nvidia.com/gpu: 1}
      volumes:
        - name: weights
          emptyDir: {sizeLimit: 4Gi} # Wan 2.1's VAE takes 0.5 GB, and Wan 2.2's 2.82.
