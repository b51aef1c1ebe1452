- {op: add, path: /spec/template/spec/containers/0/args/-, value: --model=/opt/vaestream/demo-model}
# Some nodes show their GPUs to every CUDA image, whether or not it asked for one.
- {op: add, path: /spec/template/spec/containers/0/args/-, value: --operators=cpu}
# These two, with a quarter more of the second and the program itself, fit the limit below.
- {op: add, path: /spec/template/spec/containers/0/args/-, value: --memory-mib=1024}
- {op: add, path: /spec/template/spec/containers/0/args/-, value: --host-memory-mib=512}
- op: add
  path: /spec/template/spec/containers/0/resources
  value:
    requests: {cpu: 250m, memory: 512Mi}
    # The number of threads follows the limit on CPUs.
    limits: {cpu: "2", memory: 2Gi}
