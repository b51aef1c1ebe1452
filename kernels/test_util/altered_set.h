#ifndef VAESTREAM_KERNELS_TEST_UTIL_ALTERED_SET_H_
#define VAESTREAM_KERNELS_TEST_UTIL_ALTERED_SET_H_

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "kernels/sets/conv_fusion.h"
#include "kernels/sets/operator.h"

namespace vaestream {

// Another set's kernels, with its tuning changed or something done wrong.
class AlteredSet final : public OperatorSet {
 public:
  struct Changes {
    std::string name;  // That of the other set if empty.
    std::function<bool(const Fused&)> declines = [](const Fused&) { return false; };
    // Replaces PreferredForm, if set.
    std::function<Form(const Fused&, int frames)> form;
    // The set lists each of its kernels this many times. The hooks below get a kernel's index.
    int copies = 1;
    std::function<void(const Fused&, std::span<Weights>)> spoil;
    std::function<absl::Status(const Job&, int copy)> after_run;
    std::function<void(LaunchShape)> before_bind = [](LaunchShape) {};
  };

  AlteredSet(std::shared_ptr<OperatorSet> inner, Changes changes)
      : inner_(std::move(inner)), changes_(std::move(changes)) {}

  std::string_view name() const override {
    return changes_.name.empty() ? inner_->name() : changes_.name;
  }
  DType dtype() const override { return inner_->dtype(); }
  Device& device() const override { return inner_->device(); }
  std::vector<NodeId> Match(const Graph& graph, NodeId first) const override {
    return MatchLongestChain(*this, graph, first);
  }
  Form PreferredForm(const Fused& fused, int frames) const override {
    return changes_.form ? changes_.form(fused, frames) : inner_->PreferredForm(fused, frames);
  }
  Requirements RequirementsOf(const Fused& fused) const override {
    return inner_->RequirementsOf(fused);
  }
  std::vector<std::string> Kernels(const Fused& fused, int frames) const override {
    std::vector<std::string> names;
    for (const std::string& name : inner_->Kernels(fused, frames)) {
      names.insert(names.end(), changes_.copies, name);
    }
    return names;
  }

 private:
  struct Bound final : BoundOperator {
    Bound(std::unique_ptr<BoundOperator> inner, const Changes& changes, int copy)
        : inner(std::move(inner)), changes(changes), copy(copy) {}
    size_t workspace_bytes() const override { return inner->workspace_bytes(); }
    absl::Status Run(std::span<const Job> jobs, const RunContext& context) override {
      RETURN_IF_ERROR(inner->Run(jobs, context));
      return changes.after_run ? changes.after_run(jobs.front(), copy) : absl::OkStatus();
    }
    std::unique_ptr<BoundOperator> inner;
    const Changes& changes;
    int copy;
  };

  struct Unbound final : Operator {
    Unbound(std::unique_ptr<Operator> inner, const Changes& changes)
        : inner(std::move(inner)), changes(changes) {}
    absl::StatusOr<std::unique_ptr<BoundOperator>> BindValid(LaunchShape shape,
                                                             std::optional<int> kernel) override {
      changes.before_bind(shape);
      const int copy = kernel.value_or(0) % changes.copies;
      if (kernel) *kernel /= changes.copies;
      ASSIGN_OR_RETURN(auto bound, inner->Bind(shape, kernel));
      return std::make_unique<Bound>(std::move(bound), changes, copy);
    }
    std::unique_ptr<Operator> inner;
    const Changes& changes;
  };

  std::string WhyDeclined(const Fused& fused) const override {
    return changes_.declines(fused) ? "by request" : std::string(inner_->CanRun(fused).message());
  }

  absl::StatusOr<std::unique_ptr<Operator>> MakeAccepted(
      const Fused& fused, std::span<const Weights> weights) override {
    std::vector<Weights> spoilt(weights.begin(), weights.end());
    if (changes_.spoil) changes_.spoil(fused, spoilt);
    ASSIGN_OR_RETURN(auto made, inner_->Make(fused, spoilt));
    return std::make_unique<Unbound>(std::move(made), changes_);
  }

  const std::shared_ptr<OperatorSet> inner_;
  const Changes changes_;
};

// Choices of forms that take Winograd at any width, so that narrow models exercise it.
inline Form TilesAtAnyWidth(const Fused& fused, int frames) {
  const std::optional<ConvFusion> fusion = ConvFusion::Parse(fused);
  return fusion ? TiledForm(*fusion, frames) : Form::kPlain;
}

inline Form BandsAtAnyWidth(const Fused& fused, int frames) {
  const std::optional<ConvFusion> fusion = ConvFusion::Parse(fused);
  return fusion ? BandedForm(*fusion, frames) : Form::kPlain;
}

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_TEST_UTIL_ALTERED_SET_H_
