# Needs the image in a registry that the cluster can pull from, a ReadWriteMany claim pathdist-data that
# holds archive/ and skin.model, and: kubectl create secret generic pathdist-tls --from-file=FOLDER
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Service
    metadata: {name: pathdist-scheduler}
    spec: {selector: {app: pathdist-scheduler}, ports: [{port: 8786}]}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: pathdist-scheduler}
    spec:
      strategy: {type: Recreate}
      selector: {matchLabels: {app: pathdist-scheduler}}
      template:
        metadata: {labels: {app: pathdist-scheduler}}
        spec:
          <<: &pod
            automountServiceAccountToken: false
            securityContext: {runAsNonRoot: true, fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch}
            volumes:
              - {name: data, persistentVolumeClaim: {claimName: pathdist-data}}
              - {name: tls, secret: {secretName: pathdist-tls, defaultMode: 288}}  # 0440
          containers:
            - <<: &container
                name: pathdist
                image: pathdist
                imagePullPolicy: IfNotPresent
                env: [{name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
                resources: {requests: {cpu: "1", memory: 2Gi}, limits: {memory: 4Gi}}
                securityContext: {allowPrivilegeEscalation: false}
                volumeMounts: [{name: data, mountPath: /data}, {name: tls, mountPath: /etc/pathdist/tls}]
              command: [dask, scheduler, --host, "tls://$(POD_IP):8786", --no-dashboard, --dashboard-address, "127.0.0.1:0"]
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: pathdist-worker}
    spec:
      replicas: 8
      selector: {matchLabels: {app: pathdist-worker}}
      template:
        metadata: {labels: {app: pathdist-worker}}
        spec:
          <<: *pod
          containers:
            - <<: *container
              # Keep --memory-limit at the container's. Dask's default divides that by the node's cores.
              command: [dask, worker, "tls://pathdist-scheduler:8786", --nthreads, "1", --memory-limit, 4GiB,
                        --no-dashboard, --dashboard-address, "127.0.0.1:0"]
  - apiVersion: batch/v1
    kind: CronJob
    metadata: {name: pathdist-annotate}
    spec:
      schedule: "0 2 * * *"
      concurrencyPolicy: Forbid
      jobTemplate:
        spec:
          backoffLimit: 2
          # A second try would list the same failures as old ones and pass, so these end the job.
          podFailurePolicy:
            rules: [{action: FailJob, onExitCodes: {operator: In, values: [2, 3]}}]
          template:
            spec:
              <<: *pod
              restartPolicy: Never
              containers:
                - <<: *container
                  command: [pathdist, biopsy, annotate, /data/archive, --model, /data/skin.model, --out, /data/results,
                            --store, /data/store, --scheduler, "tls://pathdist-scheduler:8786"]
