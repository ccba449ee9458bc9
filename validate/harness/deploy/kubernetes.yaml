# Runs the probe with one pod for each node. Build the image from the Dockerfile beside this file.
# Keep completions, parallelism and WORLD_SIZE equal, and --gpus equal to nvidia.com/gpu.
# The log of pod 0 is the result, also of a run that failed:
#   kubectl logs --tail=-1 -l job-name=gradwire-probe,batch.kubernetes.io/job-completion-index=0 |
#     sed -n '/^{"format"/,$p' >probe.json
apiVersion: v1
kind: Service
metadata:
  name: gradwire-probe
spec:
  clusterIP: None  # gives each pod a DNS name
  publishNotReadyAddresses: true
  selector:
    job-name: gradwire-probe
---
apiVersion: batch/v1
kind: Job
metadata:
  name: gradwire-probe
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimitPerIndex: 0  # one pod's failure must not delete the others and their logs
  template:
    spec:
      subdomain: gradwire-probe
      restartPolicy: Never
      containers:
        - name: probe
          image: gradwire-probe:latest
          command:
            - bash
            - -c
            - |
              RANK=$JOB_COMPLETION_INDEX gradwire-probe collectives --gpus 8 -o /tmp/probe.json 2>&1
              status=$?
              [[ ! -f /tmp/probe.json ]] || cat /tmp/probe.json
              exit $status
          env:
            - {name: WORLD_SIZE, value: "2"}
            - {name: MASTER_ADDR, value: gradwire-probe-0.gradwire-probe}
          resources:
            limits:
              nvidia.com/gpu: 8
              # Add your cluster's RDMA resource here. Without it NCCL falls back to sockets.
          securityContext:
            capabilities:
              add: [IPC_LOCK]
          volumeMounts:
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - name: shared-memory
          emptyDir: {medium: Memory}
