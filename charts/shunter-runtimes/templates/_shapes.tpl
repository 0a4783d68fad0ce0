{{/* A role's `template`, from its `pod` spec, the `step` of the TrainJob that feeds it and its `sharedMemory`, if any. */}}
{{- define "runtimes.group" -}}
{{- include "runtimes.addSharedMemory" (dict "pod" .pod "size" .sharedMemory) }}
{{- $group := dict "spec" (dict "template" (dict "spec" .pod)) }}
{{- with .step }}
{{- $_ := set $group "metadata" (dict "labels" (dict "trainer.kubeflow.org/trainjob-ancestor-step" .)) }}
{{- end }}
{{- toJson $group }}
{{- end }}

{{/* One role of equal peers. The TrainJob brings the command. */}}
{{- define "runtimes.single" -}}
{{- $pod := dict "containers" (list (dict "name" "node" "image" .runtime.image)) -}}
mlPolicy:
  numNodes: 1
  {{ .runtime.policy }}: {}
template:
  spec:
    replicatedJobs:
      - name: node
        template: {{ include "runtimes.group" (dict "step" "trainer" "pod" $pod "sharedMemory" .sharedMemory) }}
{{- end }}

{{/* Workers that only run sshd, and a launcher that starts once they all listen. The launcher decides the outcome. */}}
{{- define "runtimes.mpi" -}}
{{- $ssh := .Values.mpi }}
{{- $launcher := dict "name" "node" "image" .runtime.image "securityContext" (dict "runAsUser" (int $ssh.user)) }}
{{- $worker := deepCopy $launcher }}
{{- $_ := set $worker "command" (list "/usr/sbin/sshd") }}
{{- $_ := set $worker "args" (list "-De" "-f" (printf "%s/.sshd_config" $ssh.home)) }}
{{- $_ := set $worker "readinessProbe" (dict "tcpSocket" (dict "port" (int $ssh.port)) "initialDelaySeconds" 5) }}
{{- /* The user reads the mounted key through this group. Root owns it, and would refuse it if a group could read it. */}}
{{- $group := ternary dict (dict "fsGroup" (int $ssh.user)) (eq (int $ssh.user) 0) -}}
mlPolicy:
  numNodes: 1
  mpi:
    runLauncherAsNode: true
    sshAuthMountPath: {{ printf "%s/.ssh" $ssh.home | quote }}
template:
  spec:
    successPolicy: {operator: All, targetReplicatedJobs: [launcher]}
    replicatedJobs:
      - name: node
        template: {{ include "runtimes.group" (dict "pod" (dict "securityContext" $group "containers" (list $worker)) "sharedMemory" .sharedMemory) }}
      - name: launcher
        dependsOn: [{name: node, status: Ready}]
        {{- $pod := dict "securityContext" $group "containers" (list $launcher) }}
        template: {{ include "runtimes.group" (dict "step" "trainer" "pod" $pod "sharedMemory" .sharedMemory) }}
{{- end }}

{{/* Two initializers fill a volume, and the trainer starts when both are done. */}}
{{- define "runtimes.torchtune" -}}
{{- $shared := .Values.torchtune }}
{{- $mounts := list (dict "name" "initializer" "mountPath" "/workspace") }}
{{- $command := list "tune" "run" "--rdzv_endpoint=localhost:29500" "full_finetune_distributed" "--config" .runtime.config }}
{{- $command = concat $command (list "dataset=torchtune.datasets.instruct_dataset" "dataset.source=parquet" "dataset.data_dir=/workspace/dataset/data") }}
{{- $command = concat $command (list "output_dir=/workspace/output" "checkpointer.checkpoint_dir=/workspace/model") }}
{{- range $key, $file := .runtime.tokenizer }}
{{- $command = append $command (printf "tokenizer.%s=/workspace/model/%s" $key $file) }}
{{- end }}
{{- $initializers := dict "dataset-initializer" (list $shared.datasetInitializerImage $shared.dataset) }}
{{- $_ := set $initializers "model-initializer" (list $shared.modelInitializerImage .runtime.model) -}}
mlPolicy:
  numNodes: 1
  torch: {}
template:
  spec:
    volumeClaimPolicies:
      - templates:
          - metadata: {name: initializer}
            spec:
              accessModes: [ReadWriteOnce]
              resources: {requests: {storage: {{ quote $shared.storage }}}}
              {{- with $shared.storageClassName }}
              storageClassName: {{ quote . }}
              {{- end }}
    replicatedJobs:
      {{- range $step, $source := $initializers }}
      {{- $env := list (dict "name" "STORAGE_URI" "value" (last $source)) }}
      {{- $container := dict "name" $step "image" (first $source) "env" $env "volumeMounts" $mounts }}
      - name: {{ $step }}
        template: {{ include "runtimes.group" (dict "step" $step "pod" (dict "containers" (list $container))) }}
      {{- end }}
      - name: node
        dependsOn:
          {{- range $step, $_ := $initializers }}
          - {name: {{ $step }}, status: Complete}
          {{- end }}
        {{- $container := dict "name" "node" "image" .runtime.image "command" $command "resources" $shared.resources "volumeMounts" $mounts }}
        template: {{ include "runtimes.group" (dict "step" "trainer" "pod" (dict "containers" (list $container)) "sharedMemory" .sharedMemory) }}
{{- end }}
