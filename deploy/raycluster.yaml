# See docs/kuberay.md. Replace the image's name in both places.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: fairtrial
spec:
  rayVersion: "2.61.0"
  enableInTreeAutoscaling: true
  authOptions:
    mode: token
  headGroupSpec:
    rayStartParams:
      num-cpus: "0"  # The driver runs here, with every credential, so no trial does.
    template:
      spec:
        containers:
          - name: ray-head
            image: registry.example/fairtrial:0.2.0
            envFrom:
              - secretRef:
                  name: fairtrial
            resources:
              limits: {cpu: "2", memory: 8Gi}
  workerGroupSpecs:
    - groupName: trials
      replicas: 1
      minReplicas: 1
      maxReplicas: 20
      rayStartParams: {}
      template:
        spec:
          automountServiceAccountToken: false
          containers:
            - name: ray-worker
              image: registry.example/fairtrial:0.2.0
              securityContext:
                privileged: true  # For user namespaces, overlays and a /proc of each sandbox's own.
              env:
                - {name: FAIRTRIAL_CACHE, value: /cache/fairtrial}
                - {name: DOCKER_HOST, value: "unix:///run/engine/docker.sock"}
              resources:
                limits: {cpu: "16", memory: 64Gi}
              volumeMounts:
                - {name: cache, mountPath: /cache}
                - {name: socket, mountPath: /run/engine}
            - name: engine  # It only pulls and builds the tasks' images.
              image: docker:28-dind
              args: [dockerd, "--host=unix:///run/engine/docker.sock"]
              securityContext:
                privileged: true
              volumeMounts:
                - {name: images, mountPath: /var/lib/docker}
                - {name: socket, mountPath: /run/engine}
          volumes:
            - {name: cache, emptyDir: {}}
            - {name: images, emptyDir: {}}
            - {name: socket, emptyDir: {}}
