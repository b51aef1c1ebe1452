#include "kernels/sets/cpu/dnnl_conv.h"

#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "oneapi/dnnl/dnnl.hpp"

namespace vaestream {
namespace {

using dnnl::memory;
using Tag = memory::format_tag;
constexpr memory::data_type kFloat = memory::data_type::f32;

absl::Status ToStatus(const dnnl::error& error) {
  return {error.status == dnnl_out_of_memory ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kInternal,
          absl::StrCat("oneDNN: ", error.what())};
}

class DnnlPlan final : public DenseConv::Plan {
 public:
  DnnlPlan(const dnnl::convolution_forward::primitive_desc& desc, const memory& filter)
      : stream_(desc.get_engine()),
        conv_(desc),
        workspace_bytes_(desc.scratchpad_desc().get_size()) {
    const auto unbound = [&](const memory::desc& layout) {
      return memory(layout, desc.get_engine(), DNNL_MEMORY_NONE);
    };
    args_ = {{DNNL_ARG_SRC, unbound(desc.src_desc())},
             {DNNL_ARG_DST, unbound(desc.dst_desc())},
             {DNNL_ARG_SCRATCHPAD, unbound(desc.scratchpad_desc())},
             {DNNL_ARG_WEIGHTS, filter}};
  }

  size_t workspace_bytes() const override { return workspace_bytes_; }

  absl::Status Run(const void* in, void* out, void* workspace) override try {
    args_[DNNL_ARG_SRC].set_data_handle(const_cast<void*>(in));
    args_[DNNL_ARG_DST].set_data_handle(out);
    args_[DNNL_ARG_SCRATCHPAD].set_data_handle(workspace);
    conv_.execute(stream_, args_);
    stream_.wait();
    return absl::OkStatus();
  } catch (const dnnl::error& error) {
    return ToStatus(error);
  }

 private:
  dnnl::stream stream_;
  dnnl::convolution_forward conv_;
  size_t workspace_bytes_;
  std::unordered_map<int, memory> args_;
};

class DnnlConv final : public DenseConv {
 public:
  DnnlConv(const DenseConv::Spec& spec, std::span<const float> filter)
      : spec_(spec), filter_(filter.begin(), filter.end()) {}

  absl::StatusOr<std::unique_ptr<Plan>> MakePlan(LaunchShape shape) override try {
    const auto [height, width] = shape.extent;
    const auto [in_frames, in_extent] = spec_.InputShape(shape);
    const memory::desc in({1, spec_.in_channels, in_frames, in_extent.height, in_extent.width},
                          kFloat, Tag::ndhwc);
    const memory::desc out({1, spec_.out_channels, shape.frames, height, width}, kFloat,
                           Tag::ndhwc);
    const memory::dims padding = {0, spec_.zeros, spec_.zeros};
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
    attributes.set_deterministic(true);
    const dnnl::convolution_forward::primitive_desc desc(
        engine_, dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct, in,
        FilterLayout(Tag::any), out, {1, 1, 1}, padding, padding, attributes);
    return std::make_unique<DnnlPlan>(desc, Packed(desc.weights_desc()));
  } catch (const dnnl::error& error) {
    return ToStatus(error);
  }

 private:
  memory::desc FilterLayout(Tag tag) const {
    return {{spec_.out_channels, spec_.in_channels, spec_.time_taps, spec_.space_taps,
             spec_.space_taps},
            kFloat,
            tag};
  }

  // oneDNN may want another layout for another frame size, but there are only a few.
  memory Packed(const memory::desc& layout) {
    for (const memory& packed : packed_) {
      if (packed.get_desc() == layout) return packed;
    }
    memory plain(FilterLayout(Tag::odhwi), engine_, filter_.data());
    memory packed(layout, engine_);
    dnnl::stream stream(engine_);
    dnnl::reorder(plain, packed).execute(stream, plain, packed);
    stream.wait();
    return packed_.emplace_back(std::move(packed));
  }

  const DenseConv::Spec spec_;
  std::vector<float> filter_;
  const dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  std::vector<memory> packed_;
};

}  // namespace

std::unique_ptr<DenseConv> MakeDnnlConv(const DenseConv::Spec& spec,
                                        std::span<const float> filter) {
  return std::make_unique<DnnlConv>(spec, filter);
}

}  // namespace vaestream
