#include "kernels/sets/cpu/dnnl_conv.h"

#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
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
  DnnlConv(Device& device, const DenseConv::Spec& spec) : device_(device), spec_(spec) {}

  // Keeps the filter in the layout that suits a usual size, from which any other is made.
  absl::Status Load(std::span<const float> filter) try {
    const memory plain(FilterLayout(Tag::odhwi), engine_, const_cast<float*>(filter.data()));
    return Pack(plain, Primitive({1, {64, 64}}).weights_desc());
  } catch (const dnnl::error& error) {
    return ToStatus(error);
  }

  absl::StatusOr<std::unique_ptr<Plan>> MakePlan(LaunchShape shape) override try {
    const dnnl::convolution_forward::primitive_desc desc = Primitive(shape);
    for (const memory& packed : packed_) {
      if (packed.get_desc() == desc.weights_desc()) return std::make_unique<DnnlPlan>(desc, packed);
    }
    // oneDNN may want another layout for another frame size, but there are only a few.
    RETURN_IF_ERROR(Pack(packed_.front(), desc.weights_desc()));
    return std::make_unique<DnnlPlan>(desc, packed_.back());
  } catch (const dnnl::error& error) {
    return ToStatus(error);
  }

 private:
  dnnl::convolution_forward::primitive_desc Primitive(LaunchShape shape) const {
    const auto [height, width] = shape.extent;
    const auto [in_frames, in_extent] = spec_.InputShape(shape);
    const memory::desc in({1, spec_.in_channels, in_frames, in_extent.height, in_extent.width},
                          kFloat, Tag::ndhwc);
    const memory::desc out({1, spec_.out_channels, shape.frames, height, width}, kFloat,
                           Tag::ndhwc);
    const memory::dims padding = {0, spec_.zeros.height, spec_.zeros.width};
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
    attributes.set_deterministic(true);
    return {engine_,
            dnnl::prop_kind::forward_inference,
            dnnl::algorithm::convolution_direct,
            in,
            FilterLayout(Tag::any),
            out,
            {1, 1, 1},
            padding,
            padding,
            attributes};
  }

  memory::desc FilterLayout(Tag tag) const {
    return {{spec_.out_channels, spec_.in_channels, spec_.time_taps, spec_.taps.height,
             spec_.taps.width},
            kFloat,
            tag};
  }

  absl::Status Pack(memory source, const memory::desc& layout) {
    ASSIGN_OR_RETURN(Buffer buffer, device_.Allocate(layout.get_size()));
    memory packed(layout, engine_, buffer.get());
    dnnl::stream stream(engine_);
    dnnl::reorder(source, packed).execute(stream, source, packed);
    stream.wait();
    buffers_.push_back(std::move(buffer));
    packed_.push_back(std::move(packed));
    return absl::OkStatus();
  }

  Device& device_;
  const DenseConv::Spec spec_;
  const dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  std::vector<Buffer> buffers_;  // Behind `packed_`.
  std::vector<memory> packed_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<DenseConv>> MakeDnnlConv(Device& device, const DenseConv::Spec& spec,
                                                        std::span<const float> filter) {
  auto conv = std::make_unique<DnnlConv>(device, spec);
  RETURN_IF_ERROR(conv->Load(filter));
  return conv;
}

}  // namespace vaestream
