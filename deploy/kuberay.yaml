# Ray and graphspan on Kubernetes, with the KubeRay operator. Push the image of deploy/Dockerfile
# and name it below. In a private copy of this file, fill in both tokens (`openssl rand -hex 32`):
# Ray does not start without its own. Then:
#
#   kubectl apply -f kuberay.yaml
#   head=$(kubectl get pod -o name -l ray.io/cluster=graphspan,ray.io/node-type=head)
#   kubectl exec $head -- graphspan up /etc/graphspan/cluster.yaml
#
# Pods connect to graphspan://graphspan-master:7470. From outside, run
# `kubectl port-forward service/graphspan-master 7470` and use graphspan://localhost:7470.
apiVersion: v1
kind: Secret
metadata:
  name: graphspan-tokens
type: Opaque
stringData:
  graphspan: ""
  ray: ""
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: graphspan-cluster
data:
  cluster.yaml: |
    version: 1
    ray: localhost:6379
    bind: 0.0.0.0
    port: 7470
    advertise: graphspan-master
    timeout_s: 600
    jobs:
      ps: 1
      worker: {tasks: 2, cpus: 3, memory_limit: 6 GiB}
---
apiVersion: v1
kind: Service
metadata:
  name: graphspan-master
spec:
  selector:
    ray.io/cluster: graphspan
    ray.io/node-type: head
  ports:
    - name: graphspan
      port: 7470
      targetPort: graphspan
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: graphspan
spec:
  headGroupSpec:
    rayStartParams:
      num-cpus: "0"  # The master needs none, and this keeps the tasks off the head.
    template:
      spec:
        containers:
          - name: ray-head
            image: graphspan:0.2.0
            env:
              - name: RAY_AUTH_TOKEN
                valueFrom:
                  secretKeyRef: {name: graphspan-tokens, key: ray}
              - name: GRAPHSPAN_TOKEN
                valueFrom:
                  secretKeyRef: {name: graphspan-tokens, key: graphspan}
            ports:
              - {name: gcs-server, containerPort: 6379}
              - {name: graphspan, containerPort: 7470}
            resources:
              requests: {cpu: "2", memory: 4Gi}
              limits: {cpu: "2", memory: 4Gi}
            volumeMounts:
              - {name: cluster-file, mountPath: /etc/graphspan, readOnly: true}
        volumes:
          - name: cluster-file
            configMap: {name: graphspan-cluster}
  workerGroupSpecs:
    - groupName: tasks
      replicas: 2
      minReplicas: 2
      maxReplicas: 2
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: ray-worker
              image: graphspan:0.2.0
              env:
                - name: RAY_AUTH_TOKEN
                  valueFrom:
                    secretKeyRef: {name: graphspan-tokens, key: ray}
              # For GPUs, add `nvidia.com/gpu: 1` to the limits, and `gpus: 1` to the job above.
              resources:
                requests: {cpu: "4", memory: 16Gi}
                limits: {cpu: "4", memory: 16Gi}
