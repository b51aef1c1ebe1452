- {op: add, path: /spec/template/spec/containers/0/args/-, value: --model=wan2.1=/weights}
- {op: add, path: /spec/template/spec/containers/0/args/-, value: --weights-digest=$(WEIGHTS_DIGEST)}
# A step is never interrupted, so one far larger frame would make real-time sessions late.
- {op: add, path: /spec/template/spec/containers/0/args/-, value: --max-frame=1280x720}
# The default on a GPU. Given, it makes a pod that cannot use its GPU fail, and not serve on the CPU.
- {op: add, path: /spec/template/spec/containers/0/args/-, value: --precision=fp16}
# With a quarter more, and CUDA's libraries, this fits the pod's limit.
- {op: add, path: /spec/template/spec/containers/0/args/-, value: --host-memory-mib=10240}
# The pod has the GPU to itself.
- {op: add, path: /spec/template/spec/containers/0/args/-, value: --keep-memory}
