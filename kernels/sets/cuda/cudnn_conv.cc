#include "kernels/sets/cuda/cudnn_conv.h"

#include <algorithm>
#include <array>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "kernels/sets/cuda/cuda_device.h"
#include "kernels/sets/cuda/cudnn_descriptor.h"

namespace vaestream::cuda {
namespace {

constexpr std::array<int64_t, 3> kTensorIds = {'x', 'w', 'y'};

// A channels-last tensor of `dims`, which are [batch, channels, space...].
Descriptor Tensor(int64_t id, const std::vector<int64_t>& dims, DType dtype) {
  std::vector<int64_t> strides(dims.size(), 1);
  int64_t stride = dims[1];
  for (size_t axis = dims.size() - 1; axis > 1; --axis) {
    strides[axis] = std::exchange(stride, stride * dims[axis]);
  }
  strides[0] = stride;
  constexpr cudnnDataType_t kTypes[] = {CUDNN_DATA_FLOAT, CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16};
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .Set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, kTypes[static_cast<int>(dtype)])
      .SetArray(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, dims)
      .SetArray(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, strides)
      .Set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
      .Set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, int64_t{16})
      .Finalize();
}

Descriptor ConvGraph(cudnnHandle_t handle, const DenseConv::Spec& spec, LaunchShape shape,
                     DType dtype) {
  const auto [rows, columns] = spec.taps;
  const auto [height, width] = shape.extent;
  const auto [in_frames, in_extent] = spec.InputShape(shape);
  // With one tap in time, the frames are a batch of 2D images.
  std::vector<int64_t> x = {shape.frames, spec.in_channels, in_extent.height, in_extent.width};
  std::vector<int64_t> w = {spec.out_channels, spec.in_channels, rows, columns};
  std::vector<int64_t> y = {shape.frames, spec.out_channels, height, width};
  std::vector<int64_t> padding = {spec.zeros.height, spec.zeros.width};
  if (spec.time_taps > 1) {
    x = {1, spec.in_channels, in_frames, in_extent.height, in_extent.width};
    w = {spec.out_channels, spec.in_channels, spec.time_taps, rows, columns};
    y = {1, spec.out_channels, shape.frames, height, width};
    padding = {0, spec.zeros.height, spec.zeros.width};
  }
  const std::vector<int64_t> ones(padding.size(), 1);
  const Descriptor conv =
      Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .Set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .Set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
               CUDNN_CROSS_CORRELATION)
          .Set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, int64_t{std::ssize(padding)})
          .SetArray(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, padding)
          .SetArray(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, padding)
          .SetArray(CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, ones)
          .SetArray(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, ones)
          .Finalize();
  const Descriptor operation =
      Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
          .Set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, Tensor(kTensorIds[0], x, dtype))
          .Set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, Tensor(kTensorIds[1], w, dtype))
          .Set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, Tensor(kTensorIds[2], y, dtype))
          .Set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, conv)
          .Set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
          .Set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0F)
          .Finalize();
  return Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
      .Set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation)
      .Set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
      .Finalize();
}

std::vector<Descriptor> RankedConfigs(const Descriptor& graph, cudnnBackendHeurMode_t mode) {
  constexpr int kConsidered = 32;
  std::vector<Descriptor> configs;
  std::array<cudnnBackendDescriptor_t, kConsidered> raw{};
  for (cudnnBackendDescriptor_t& slot : raw) {
    slot = configs.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).get();
  }
  const size_t count = Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                           .Set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
                           .Set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
                           .Finalize()
                           .Get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                                std::span<cudnnBackendDescriptor_t>(raw));
  configs.erase(configs.begin() + static_cast<ptrdiff_t>(count), configs.end());
  return configs;
}

// Whether the engine is repeatable, keeps the precision asked for, and is ready without compiling.
bool Acceptable(Descriptor& config, DType dtype) {
  Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t raw = engine.get();
  config.Get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::span(&raw, 1));
  std::vector<cudnnBackendNumericalNote_t> numerical(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  numerical.resize(engine.Get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                              std::span(numerical)));
  std::vector<cudnnBackendBehaviorNote_t> behavior(CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  behavior.resize(
      engine.Get(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, std::span(behavior)));
  const auto harmless = [&](cudnnBackendNumericalNote_t note) {
    return note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP ||
           (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && dtype != DType::kFp32);
  };
  return config.ok() && engine.ok() && std::ranges::all_of(numerical, harmless) &&
         std::ranges::count(behavior, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0;
}

}  // namespace

class CudnnConvs::Engine {
 public:
  Engine(cudnnHandle_t handle, Descriptor graph, Descriptor plan)
      : handle_(handle), graph_(std::move(graph)), plan_(std::move(plan)) {
    plan_.Get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64,
              std::span(&workspace_bytes_, 1));
  }

  static absl::StatusOr<std::shared_ptr<Engine>> Choose(cudnnHandle_t handle,
                                                        const DenseConv::Spec& spec,
                                                        LaunchShape shape, DType dtype) {
    // cuDNN asks the driver about the thread's context, and this may be its first use of the GPU.
    RETURN_IF_ERROR(ToStatus(cudaSetDevice(0), "choosing the GPU"));
    const Descriptor graph = ConvGraph(handle, spec, shape, dtype);
    RETURN_IF_ERROR(ToStatus(graph.status(), "describing a convolution"));
    // On an H100, mode A's choice for 96 channels is 1.7 times as slow as mode B's in three
    // dimensions. In two, mode B's choices are up to twice as slow as mode A's.
    std::array modes = {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_B, CUDNN_HEUR_MODE_FALLBACK};
    if (spec.time_taps > 1) std::swap(modes[0], modes[1]);
    for (const auto mode : modes) {
      for (Descriptor& config : RankedConfigs(graph, mode)) {
        if (!Acceptable(config, dtype)) continue;
        Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
        plan.Set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
            .Set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config)
            .Finalize();
        if (plan.ok()) return std::make_shared<Engine>(handle, graph, std::move(plan));
      }
    }
    return absl::UnimplementedError(absl::StrFormat(
        "cuDNN has no exact engine for a convolution of %d>%d channels at %dx%d", spec.in_channels,
        spec.out_channels, shape.extent.width, shape.extent.height));
  }

  size_t workspace_bytes() const { return workspace_bytes_; }

  absl::Status Run(const void* in, const void* filter, void* out, void* workspace) const {
    const std::array<const void*, 3> pointers = {in, filter, out};
    Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.SetArray(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, kTensorIds)
        .SetArray(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers)
        .Set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
        .Finalize();
    return ToStatus(pack.ok() ? Api().execute(handle_, plan_.get(), pack.get()) : pack.status(),
                    "running a convolution");
  }

 private:
  cudnnHandle_t handle_;
  Descriptor graph_;
  Descriptor plan_;
  int64_t workspace_bytes_ = 0;
};

// Runs an engine `calls` times, a frame further on each time.
class CudnnConvs::Plan final : public DenseConv::Plan {
 public:
  Plan(std::shared_ptr<Engine> engine, const void* filter, int calls, size_t in_step,
       size_t out_step)
      : engine_(std::move(engine)),
        filter_(filter),
        calls_(calls),
        in_step_(in_step),
        out_step_(out_step) {}

  size_t workspace_bytes() const override { return engine_->workspace_bytes(); }

  absl::Status Run(const void* in, void* out, void* workspace) override {
    for (int i = 0; i < calls_; ++i) {
      RETURN_IF_ERROR(engine_->Run(static_cast<const std::byte*>(in) + i * in_step_, filter_,
                                   static_cast<std::byte*>(out) + i * out_step_, workspace));
    }
    return absl::OkStatus();
  }

 private:
  const std::shared_ptr<Engine> engine_;
  const void* filter_;
  const int calls_;
  const size_t in_step_;
  const size_t out_step_;
};

class CudnnConvs::Conv final : public DenseConv {
 public:
  Conv(CudnnConvs& owner, const DenseConv::Spec& spec, Buffer filter)
      : owner_(owner), spec_(spec), filter_(std::move(filter)) {}

  absl::StatusOr<std::unique_ptr<DenseConv::Plan>> MakePlan(LaunchShape shape) override {
    const size_t in_step =
        FrameBytes(spec_.InputShape(shape).extent, spec_.in_channels, owner_.dtype_);
    const size_t out_step = FrameBytes(shape.extent, spec_.out_channels, owner_.dtype_);
    // cuDNN's fast engines index with 32 bits, so large frames go one at a time.
    const size_t largest = spec_.InputShape(shape).frames * std::max(in_step, out_step);
    const int calls = largest > INT32_MAX ? std::exchange(shape.frames, 1) : 1;
    // An fp32 engine accepts a larger tensor than it can index, and gives wrong values.
    const size_t call_bytes =
        std::max(spec_.InputShape(shape).frames * in_step, shape.frames * out_step);
    if (owner_.dtype_ == DType::kFp32 && call_bytes / sizeof(float) > INT32_MAX) {
      return absl::ResourceExhaustedError(absl::StrFormat(
          "%dx%d is too large for cuDNN in fp32, which takes 2^31 values at most; use fp16 or bf16",
          shape.extent.width, shape.extent.height));
    }
    ASSIGN_OR_RETURN(auto engine, owner_.EngineFor(spec_, shape));
    return std::make_unique<CudnnConvs::Plan>(std::move(engine), filter_.get(), calls, in_step,
                                              out_step);
  }

 private:
  CudnnConvs& owner_;
  const DenseConv::Spec spec_;
  const Buffer filter_;
};

absl::StatusOr<std::unique_ptr<CudnnConvs>> CudnnConvs::Create(CudaDevice& device, DType dtype) {
  cudnnHandle_t raw = nullptr;
  RETURN_IF_ERROR(ToStatus(Api().cudnn_create(&raw), "starting cuDNN"));
  CudnnHandle handle(raw);
  RETURN_IF_ERROR(ToStatus(Api().cudnn_set_stream(raw, device.stream()), "starting cuDNN"));
  return std::unique_ptr<CudnnConvs>(new CudnnConvs(device, dtype, std::move(handle)));
}

absl::StatusOr<std::unique_ptr<DenseConv>> CudnnConvs::Make(const DenseConv::Spec& spec,
                                                            std::span<const float> filter) {
  ASSIGN_OR_RETURN(Buffer buffer, device_.Upload(filter, dtype_));
  return std::make_unique<Conv>(*this, spec, std::move(buffer));
}

absl::StatusOr<std::shared_ptr<CudnnConvs::Engine>> CudnnConvs::EngineFor(
    const DenseConv::Spec& spec, LaunchShape shape) {
  std::erase_if(engines_, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<Engine>& known = engines_[{spec, shape}];
  std::shared_ptr<Engine> engine = known.lock();
  if (engine == nullptr) {
    ASSIGN_OR_RETURN(engine, Engine::Choose(handle_.get(), spec, shape, dtype_));
    known = engine;
  }
  return engine;
}

}  // namespace vaestream::cuda
