# All that nni-airflow needs in the namespace where trials run:  kubectl apply --namespace NAME --filename rbac.yaml
# Remove the rules that your platform and mode do not use. The tests run under this Role.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nni-airflow
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nni-airflow
rules:
  # To see how environments are, and why they wait.
  - {apiGroups: [""], resources: [pods, events], verbs: [list]}
  # For `env` and `storage`. No Secret can be read, and the cluster removes ours with their owners.
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  # Without storage.localMountPoint, or with `channel: websocket`. Over a WebSocket, an exec takes both verbs.
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  # platform: kubernetes
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
  # platform: kubeflow
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs, tfjobs], verbs: [create, list, delete]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [create, list, delete]}
  # platform: frameworkcontroller
  - {apiGroups: [frameworkcontroller.microsoft.com], resources: [frameworks], verbs: [create, list, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nni-airflow
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nni-airflow}
subjects:
  # Add the service account of Airflow's workers and triggerer, if they run in the cluster.
  - {kind: ServiceAccount, name: nni-airflow}
