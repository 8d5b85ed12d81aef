# What the user of `--cluster cluster.yaml` must be allowed to do.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cohort-engine-driver
  namespace: trials
rules:
  - apiGroups: [kubernetes.dask.org]
    resources: [daskclusters, daskworkergroups]
    verbs: [create, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, delete]
  - apiGroups: [""]
    resources: [pods, services]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
