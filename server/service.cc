#include "server/service.h"

#include <set>
#include <utility>

#include "absl/log/log.h"
#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "kernels/device/host.h"
#include "server/scheduling/warm_up.h"

namespace vaestream {
namespace {

std::vector<Decoder*> DecodersOf(const std::vector<ServedModel>& models) {
  std::vector<Decoder*> decoders;
  for (const ServedModel& model : models) decoders.push_back(model.decoder);
  return decoders;
}

absl::Status CheckModels(const std::vector<ServedModel>& models) {
  if (models.empty()) return absl::InvalidArgumentError("a server needs a model");
  std::set<std::string_view> names;
  for (const auto& [name, decoder, digest, psnr, fingerprint] : models) {
    if (!names.insert(name).second) {
      return absl::InvalidArgumentError(
          absl::StrCat("two models are named ", name, "; give each as NAME=SOURCE"));
    }
    if (&decoder->backend() != &models.front().decoder->backend()) {
      return absl::InvalidArgumentError("the models of one server must share a backend");
    }
    if (!digest.empty() && digest != decoder->info().digest) {
      return absl::FailedPreconditionError(absl::StrFormat(
          "the weights of %s have the digest %s, but --weights-digest is %s; fetch them again, or "
          "pin the new digest",
          name, decoder->info().digest, digest));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Service>> Service::Create(std::vector<ServedModel> models,
                                                         Options options) {
  RETURN_IF_ERROR(CheckModels(models));
  ASSIGN_OR_RETURN(Security security, Security::Load(options.security));
  ASSIGN_OR_RETURN(StepCosts costs, WarmUp(DecodersOf(models), options.warm_up));
  if (options.limits.release_time != absl::InfiniteDuration()) {
    models.front().decoder->backend().device().ReleaseFreed();
    ReturnFreedHostMemory();
  }
  for (ServedModel& model : models) model.fingerprint = Fingerprint(*model.decoder, options.build);
  if (const size_t most = AffordableChunkBytes(options.limits); most < options.limits.chunk_bytes) {
    LOG(WARNING) << absl::StrFormat(
        "A chunk may have only %.1f MiB, a sixth of the host memory for sessions", Mebibytes(most));
    options.limits.chunk_bytes = most;
  }
  return absl::WrapUnique(
      new Service(std::move(models), std::move(options), std::move(security), std::move(costs)));
}

Service::Service(std::vector<ServedModel> models, Options options, Security security,
                 StepCosts costs)
    : models_(std::move(models)),
      limits_(options.limits),
      security_(std::move(security)),
      scheduler_(DecodersOf(models_), limits_, std::move(costs), std::move(options.on_fatal)),
      metrics_(Metrics::Create(models_, scheduler_, limits_, std::move(options.dropped_logs))) {}

absl::StatusOr<std::span<const ServedModel>> Service::ListModels(std::string_view authorization) {
  absl::Status status = security_.Authorize(authorization);
  if (status.ok()) return models();
  metrics_->Ended(/*opened=*/false, status.code());
  return status;
}

void Service::Drain() {
  scheduler_.Drain();
  const absl::MutexLock lock(mutex_);
  draining_ = true;
  for (const std::function<void()>* listener : drain_listeners_) (*listener)();
}

bool Service::draining() const {
  const absl::MutexLock lock(mutex_);
  return draining_;
}

void Service::AddDrainListener(const std::function<void()>* listener) {
  const absl::MutexLock lock(mutex_);
  drain_listeners_.insert(listener);
}

void Service::RemoveDrainListener(const std::function<void()>* listener) {
  const absl::MutexLock lock(mutex_);
  drain_listeners_.erase(listener);
}

}  // namespace vaestream
