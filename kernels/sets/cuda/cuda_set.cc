#include "kernels/sets/cuda/cuda_set.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "kernels/sets/composed/composed_set.h"
#include "kernels/sets/cuda/cudnn_conv.h"
#include "kernels/sets/cuda/launch.h"
#include "kernels/sets/cuda/libraries.h"
#include "kernels/sets/cuda/transformer_launch.h"

namespace vaestream::cuda {
namespace {

absl::StatusOr<CublasHandle> OpenCublas(cudaStream_t stream) {
  const auto check = [](cublasStatus_t status) { return ToStatus(status, "starting cuBLAS"); };
  cublasHandle_t raw = nullptr;
  RETURN_IF_ERROR(check(Api().cublas_create(&raw)));
  CublasHandle handle(raw);
  RETURN_IF_ERROR(check(Api().cublas_set_stream(raw, stream)));
  RETURN_IF_ERROR(
      check(Api().cublas_set_math_mode(raw, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION)));
  return handle;
}

class CudaPrimitives final : public Primitives {
 public:
  CudaPrimitives(cudaStream_t stream, DType dtype, std::unique_ptr<CudnnConvs> convs,
                 CublasHandle cublas)
      : stream_(stream), dtype_(dtype), convs_(std::move(convs)), cublas_(std::move(cublas)) {}

  // bf16 has no precision to spare for Winograd's rounding, and fp32 here is for reference.
  // The pass over tall bands needs more shared memory than some GPUs have.
  bool Takes(Form form) const override {
    return form == Form::kPlain || (form != Form::kInt8 && !IsTall(form) && dtype_ == DType::kFp16);
  }

  // Each plane is a launch of its own, which must fill the card with whole tiles of filters.
  bool GainsFromBands(const Conv& conv, int frames) const override {
    const bool causal = conv.window.future == 0;
    const int multiple = causal ? 256 : 128;
    return frames >= (causal ? 2 : 4) && conv.in_channels % multiple == 0 &&
           conv.out_channels % multiple == 0;
  }

  absl::StatusOr<std::unique_ptr<DenseConv>> MakeConv(const DenseConv::Spec& spec,
                                                      std::span<const float> filter) override {
    return convs_->Make(spec, filter);
  }

  absl::Status Gather(const GatherArgs& args) override {
    auto launch = args.factor == 1 ? LaunchCatPad : LaunchUpsample;
    if (args.margin > 0) launch = LaunchWithMargin;
    return ToStatus(launch(args, stream_), "gathering frames");
  }

  absl::Status Interleave(const InterleaveArgs& args) override {
    return ToStatus(LaunchInterleave(args, stream_), "interleaving pixels");
  }

  absl::Status Finish(const EpilogueArgs& args) override {
    return ToStatus(LaunchNormSilu(args, dtype_, stream_), "launching the norm");
  }

  absl::Status Shuffle(const ShuffleArgs& args) override {
    return ToStatus(LaunchShuffle(args, dtype_, stream_), "shuffling frames");
  }

  absl::Status Silu(const SiluArgs& args) override {
    return ToStatus(LaunchSilu(args, dtype_, stream_), "launching SiLU");
  }

  absl::Status SwiGlu(const SwiGluArgs& args) override {
    return ToStatus(LaunchSwiGlu(args, dtype_, stream_), "launching SwiGLU");
  }

  absl::Status Rope(const RopeArgs& args) override {
    return ToStatus(LaunchRope(args, dtype_, stream_), "launching the rotary embedding");
  }

  absl::Status Noise(const NoiseArgs& args) override {
    return ToStatus(LaunchNoise(args, dtype_, stream_), "launching the noise");
  }

  absl::Status Neighborhood(const NeighborhoodArgs& args) override {
    return ToStatus(LaunchNeighborhood(args, dtype_, stream_), "launching attention");
  }

  absl::Status Mix(const MixArgs& args) override {
    return ToStatus(LaunchMix(args, stream_), "mixing frames");
  }

  absl::Status MixBands(const BandArgs& args) override {
    return ToStatus(LaunchMixBands(args, stream_), "mixing bands");
  }

  absl::Status ToPixels(const PixelArgs& args) override {
    return ToStatus(LaunchToPixels(args, dtype_, stream_), "converting pixels");
  }

  absl::Status MatMul(const MatMulArgs& args) override {
    constexpr cudaDataType kTypes[] = {CUDA_R_32F, CUDA_R_16F, CUDA_R_16BF};
    const cudaDataType type = kTypes[static_cast<int>(dtype_)];
    const float zero = 0;
    // cuBLAS is column-major, so this computes the transpose, b^T a^T.
    return ToStatus(
        Api().gemm(cublas_.get(), args.b_transposed ? CUBLAS_OP_T : CUBLAS_OP_N, CUBLAS_OP_N,
                   args.n, args.m, args.k, &args.scale, args.b, type, args.b_pitch, args.a, type,
                   args.a_pitch, &zero, args.c, args.c_is_fp32 ? CUDA_R_32F : type, args.c_pitch,
                   CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
        "multiplying matrices");
  }

  absl::Status Softmax(const SoftmaxArgs& args) override {
    return ToStatus(LaunchSoftmax(args, dtype_, stream_), "launching the softmax");
  }

 private:
  cudaStream_t stream_;
  const DType dtype_;
  const std::unique_ptr<CudnnConvs> convs_;
  const CublasHandle cublas_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<OperatorSet>> OpenSet(const std::shared_ptr<Device>& device,
                                                     Precision precision) {
  auto& gpu = static_cast<CudaDevice&>(*device);
  const DType dtype = GpuDType(precision);
  RETURN_IF_ERROR(LoadLibraries());
  ASSIGN_OR_RETURN(auto convs, CudnnConvs::Create(gpu, dtype));
  ASSIGN_OR_RETURN(CublasHandle cublas, OpenCublas(gpu.stream()));
  return MakeComposedSet(
      {"cuda", dtype}, device,
      std::make_unique<CudaPrimitives>(gpu.stream(), dtype, std::move(convs), std::move(cublas)));
}

}  // namespace vaestream::cuda
