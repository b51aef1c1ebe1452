#ifndef VAESTREAM_KERNELS_TEST_UTIL_FAULTY_SET_H_
#define VAESTREAM_KERNELS_TEST_UTIL_FAULTY_SET_H_

#include <functional>
#include <memory>
#include <utility>

#include "absl/status/status_macros.h"
#include "kernels/sets/operator.h"

namespace vaestream {

// Another set's kernels with something done wrong, under the name "faulty".
class FaultySet final : public OperatorSet {
 public:
  struct Faults {
    std::function<bool(const OpSpec&)> declines = [](const OpSpec&) { return false; };
    std::function<void(const OpSpec&, OpWeights&)> spoil = [](const OpSpec&, OpWeights&) {};
    std::function<absl::Status(const Job&)> after_run = [](const Job&) { return absl::OkStatus(); };
  };

  FaultySet(std::shared_ptr<OperatorSet> inner, Faults faults)
      : inner_(std::move(inner)), faults_(std::move(faults)) {}

  std::string_view name() const override { return "faulty"; }
  DType dtype() const override { return inner_->dtype(); }
  Device& device() const override { return inner_->device(); }
  absl::Status CanUse(const OpSpec& spec) const override {
    return faults_.declines(spec) ? absl::UnimplementedError("declined") : inner_->CanUse(spec);
  }

 private:
  struct Bound final : BoundOperator {
    Bound(std::unique_ptr<BoundOperator> inner, const Faults& faults)
        : inner(std::move(inner)), faults(faults) {}
    size_t workspace_bytes() const override { return inner->workspace_bytes(); }
    absl::Status Run(std::span<const Job> jobs, const RunContext& context) override {
      RETURN_IF_ERROR(inner->Run(jobs, context));
      return faults.after_run(jobs.front());
    }
    std::unique_ptr<BoundOperator> inner;
    const Faults& faults;
  };

  struct Unbound final : Operator {
    Unbound(const OpSpec& spec, std::unique_ptr<Operator> inner, const Faults& faults)
        : Operator(spec), inner(std::move(inner)), faults(faults) {}
    absl::StatusOr<std::unique_ptr<BoundOperator>> BindValid(OpShape shape) override {
      ASSIGN_OR_RETURN(auto bound, inner->Bind(shape));
      return std::make_unique<Bound>(std::move(bound), faults);
    }
    std::unique_ptr<Operator> inner;
    const Faults& faults;
  };

  absl::StatusOr<std::unique_ptr<Operator>> MakeAccepted(const OpSpec& spec,
                                                         const OpWeights& weights) override {
    OpWeights spoilt = weights;
    faults_.spoil(spec, spoilt);
    ASSIGN_OR_RETURN(auto made, inner_->Make(spec, spoilt));
    return std::make_unique<Unbound>(spec, std::move(made), faults_);
  }

  const std::shared_ptr<OperatorSet> inner_;
  const Faults faults_;
};

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_TEST_UTIL_FAULTY_SET_H_
