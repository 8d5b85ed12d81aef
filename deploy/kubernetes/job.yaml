# A whole run inside Kubernetes, for a trial on a volume. The operator removes the cluster when the run has succeeded.
#
#   deploy/hosts/make-certificates.sh certificates
#   kubectl -n trials create secret generic cohort-engine-tls --from-file certificates
#   kubectl create -f job.yaml
#   kubectl -n trials logs -f trial-runner
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: trial
  namespace: trials
spec:
  job:
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext: &user
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: driver
          image: cohort-engine:cpu
          # Status 3 means that some scans failed and the rest are stored. Running again would not help.
          command: [sh, -c, 'cohort-engine run "$@" || test $? = 3', run]
          args: [/trial/trial.store, --manifest, /trial/manifest.csv, --cluster, "tls://trial-scheduler:8786"]
          env:
            - {name: DASK_DISTRIBUTED__COMM__TLS__CA_FILE, value: /tls/ca.pem}
            - {name: DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT, value: /tls/client.pem}
            - {name: DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY, value: /tls/client.key}
          resources:
            requests: {cpu: "2", memory: 8Gi}
          securityContext: &confined
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts: &mounts
            - &tls-mount {name: tls, mountPath: /tls, readOnly: true}
            - {name: trial, mountPath: /trial}
      volumes: &volumes
        - &tls-volume {name: tls, secret: {secretName: cohort-engine-tls}}
        - {name: trial, persistentVolumeClaim: {claimName: trial}} # It must be ReadWriteMany.
  cluster:
    spec:
      scheduler:
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          containers:
            - name: scheduler
              image: cohort-engine:cpu
              command: [dask, scheduler]
              args:
                - --host=0.0.0.0
                - --protocol=tls
                - --dashboard-address=127.0.0.1:8787
                - --tls-ca-file=/tls/ca.pem
                - --tls-cert=/tls/scheduler.pem
                - --tls-key=/tls/scheduler.key
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
              readinessProbe:
                tcpSocket: {port: tcp-comm}
              resources:
                requests: {cpu: "1", memory: 2Gi}
              securityContext: *confined
              volumeMounts: [*tls-mount]
          volumes: [*tls-volume]
        service:
          type: ClusterIP
          selector: {dask.org/cluster-name: trial, dask.org/component: scheduler}
          ports:
            - {name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm}
      worker:
        replicas: 8
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          containers:
            # For GPUs: the cuda image, [dask, cuda, worker], --nthreads=16 for --nworkers and --nthreads,
            # --memory-limit=36GiB, and nvidia.com/gpu: 1 among the limits.
            - name: worker
              image: cohort-engine:cpu
              command: [dask, worker]
              args:
                - tls://trial-scheduler:8786
                - --nworkers=16
                - --nthreads=1
                - --memory-limit=2.25GiB
                - --name=$(DASK_WORKER_NAME)
                - --no-dashboard
                - --dashboard-address=127.0.0.1:0
                - --tls-ca-file=/tls/ca.pem
                - --tls-cert=/tls/worker.pem
                - --tls-key=/tls/worker.key
              env:
                - {name: MALLOC_TRIM_THRESHOLD_, value: "268435456"}
                - {name: MALLOC_MMAP_THRESHOLD_, value: "33554432"}
                - {name: DASK_DISTRIBUTED__WORKER__MEMORY__TARGET, value: "False"}
                - {name: DASK_DISTRIBUTED__WORKER__MEMORY__SPILL, value: "False"}
                - {name: DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE, value: "False"}
                - {name: DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED, value: "False"}
              resources:
                limits: {cpu: "16", memory: 40Gi}
              securityContext: *confined
              volumeMounts: *mounts
          volumes: *volumes
