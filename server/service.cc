#include "server/service.h"

#include <set>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "server/scheduling/warm_up.h"

namespace vaestream {
namespace {

std::vector<Decoder*> DecodersOf(const std::vector<ServedModel>& models) {
  std::vector<Decoder*> decoders;
  for (const ServedModel& model : models) decoders.push_back(model.decoder);
  return decoders;
}

std::vector<std::string> NamesOf(const std::vector<ServedModel>& models) {
  std::vector<std::string> names;
  for (const ServedModel& model : models) names.push_back(model.name);
  return names;
}

absl::Status CheckModels(const std::vector<ServedModel>& models) {
  if (models.empty()) return absl::InvalidArgumentError("a server needs a model");
  std::set<std::string_view> names;
  for (const auto& [name, decoder, digest] : models) {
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
  return absl::WrapUnique(
      new Service(std::move(models), std::move(options), std::move(security), std::move(costs)));
}

Service::Service(std::vector<ServedModel> models, Options options, Security security,
                 StepCosts costs)
    : models_(std::move(models)),
      limits_(options.limits),
      security_(std::move(security)),
      scheduler_(DecodersOf(models_), limits_, std::move(costs), std::move(options.on_fatal)),
      metrics_(Metrics::Create(NamesOf(models_), scheduler_, models_.front().decoder->backend())) {}

absl::StatusOr<std::span<const ServedModel>> Service::ListModels(std::string_view authorization) {
  absl::Status status = security_.Authorize(authorization);
  if (status.ok()) return models();
  metrics_->Ended(/*opened=*/false, status.code());
  return status;
}

}  // namespace vaestream
