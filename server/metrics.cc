#include "server/metrics.h"

#include <exception>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/device/host.h"
#include "prometheus/counter.h"
#include "prometheus/exposer.h"
#include "prometheus/histogram.h"
#include "prometheus/registry.h"

namespace vaestream {
namespace {

using prometheus::MetricFamily;
using prometheus::MetricType;

// What the scheduler and the device count anyway, read when scraped.
class Readings final : public prometheus::Collectable {
 public:
  Readings(std::span<const ServedModel> models, const Scheduler& scheduler, const Limits& limits,
           std::function<int64_t()> dropped_logs)
      : models_(models),
        scheduler_(scheduler),
        limits_(limits),
        dropped_logs_(std::move(dropped_logs)) {}

  std::vector<MetricFamily> Collect() const override {
    const Scheduler::Stats stats = scheduler_.stats();
    std::vector<MetricFamily> families = {
        {"vaestream_sessions", "Open sessions, by state", MetricType::Gauge}};
    for (const auto& [state, count] : {std::pair("opening", stats.opening),
                                       {"active", stats.active},
                                       {"idle", stats.idle},
                                       {"parked", stats.parked},
                                       {"waking", stats.waking}}) {
      families[0].metric.push_back(
          {.label = {{"state", state}}, .gauge = {static_cast<double>(count)}});
    }
    const auto add = [&](const std::string& name, const char* help, double value) {
      families.push_back({"vaestream_" + name,
                          help,
                          name.ends_with("_total") ? MetricType::Counter : MetricType::Gauge,
                          {{.counter = {value}, .gauge = {value}}}});
    };
    const Backend& backend = models_.front().decoder->backend();
    const Device& device = backend.device();
    add("reserved_memory_bytes", "Device memory of weights and sessions", device.allocated_bytes());
    add("memory_limit_bytes", "Device memory that may be reserved", device.memory_limit());
    add("reserved_compute_ratio", "Device time that frame rates reserve", stats.reserved_compute);
    add("parks_total", "Times that a session was parked", stats.parks);
    add("wakes_total", "Times that a parked session woke", stats.wakes);
    add("kernel_fallbacks_total", "Kernels that failed the self-check", backend.fallbacks());
    add("host_memory_reserved_bytes", "Host memory that sessions have reserved or borrowed",
        stats.host.reserved + stats.host.lent);
    add("host_memory_limit_bytes", "Host memory that sessions may hold", limits_.host_bytes);
    add("host_memory_waiting_sessions", "Sessions that wait for host memory for a chunk",
        stats.host.waiting);
    add("host_memory_resident_bytes", "Host memory of the whole process", ResidentHostBytes());
    add("dropped_logs_total", "Log lines that stderr had no room for",
        dropped_logs_ ? dropped_logs_() : 0);

    MetricFamily info = {"vaestream_model_info", "What runs each model", MetricType::Gauge};
    MetricFamily psnr = {"vaestream_verified_psnr_db", "The worst frame against fp32, at start-up",
                         MetricType::Gauge};
    for (const ServedModel& model : models_) {
      info.metric.push_back({.label = {{"device", device.name()},
                                       {"fingerprint", model.fingerprint},
                                       {"model", model.name},
                                       {"operators", std::string(backend.name())},
                                       {"precision", std::string(model.decoder->precision())}},
                             .gauge = {1}});
      if (!model.verified_psnr) continue;
      psnr.metric.push_back(
          {.label = {{"model", model.name}, {"precision", std::string(model.decoder->precision())}},
           .gauge = {*model.verified_psnr}});
    }
    families.insert(families.end(), {info, psnr});
    return families;
  }

 private:
  const std::span<const ServedModel> models_;
  const Scheduler& scheduler_;
  const Limits& limits_;
  const std::function<int64_t()> dropped_logs_;
};

class PrometheusMetrics final : public Metrics {
 public:
  PrometheusMetrics(std::span<const ServedModel> models, std::shared_ptr<Readings> readings)
      : readings_(std::move(readings)) {
    const std::vector<double> seconds = {0.001, 0.0025, 0.005, 0.01, 0.02, 0.03, 0.05,
                                         0.1,   0.25,   0.5,   1,    2.5,  10,   60};
    auto& opens = Counters("vaestream_opens_total", "Sessions opened");
    auto& resumes = Counters("vaestream_resumes_total", "Sessions opened in mid-clip");
    auto& frames = Counters("vaestream_frames_total", "Frames sent");
    auto& queue = Histograms("vaestream_queue_seconds", "From a chunk's arrival to its first step");
    auto& step = Histograms("vaestream_step_seconds", "The device's time on a step with frames");
    for (const ServedModel& model : models) {
      const prometheus::Labels labels = {{"model", model.name}};
      models_.push_back({opens.Add(labels), resumes.Add(labels), frames.Add(labels),
                         queue.Add(labels, seconds), step.Add(labels, seconds)});
    }
    // So that the series exist before their first event.
    refusals_.Add({{"code", "RESOURCE_EXHAUSTED"}});
    ends_.Add({{"code", "OK"}});
  }

  absl::StatusOr<int> Expose(const std::string& address) override {
    try {
      // Each connection takes a thread, even if it says nothing, until it times out.
      exposer_ = std::make_unique<prometheus::Exposer>(std::vector<std::string>{
          "listening_ports", address, "num_threads", "16", "request_timeout_ms", "2000"});
    } catch (const std::exception&) {
      return absl::UnavailableError(
          absl::StrCat("cannot serve metrics on ", address,
                       ": the port is in use, or the host is not this machine"));
    }
    exposer_->RegisterCollectable(readings_);
    exposer_->RegisterCollectable(registry_);
    return exposer_->GetListeningPorts().front();
  }

  void Opened(const SessionRequest& request) override {
    models_[request.model].opens.Increment();
    if (request.options.first_wanted_latent > 0) models_[request.model].resumes.Increment();
  }

  void Sent(int model, const Output& output) override {
    const OfModel& series = models_[model];
    series.frames.Increment(output.step.frames);
    if (output.step.frames > 0) series.step.Observe(output.step.device_ms / 1e3);
    if (output.receipt) series.queue.Observe(absl::ToDoubleSeconds(output.receipt->queued));
  }

  void Ended(bool opened, absl::StatusCode code) override {
    (opened ? ends_ : refusals_).Add({{"code", absl::StatusCodeToString(code)}}).Increment();
  }

 private:
  struct OfModel {
    prometheus::Counter &opens, &resumes, &frames;
    prometheus::Histogram &queue, &step;
  };

  prometheus::Family<prometheus::Counter>& Counters(const char* name, const char* help) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(*registry_);
  }
  prometheus::Family<prometheus::Histogram>& Histograms(const char* name, const char* help) {
    return prometheus::BuildHistogram().Name(name).Help(help).Register(*registry_);
  }

  const std::shared_ptr<Readings> readings_;
  const std::shared_ptr<prometheus::Registry> registry_ = std::make_shared<prometheus::Registry>();
  prometheus::Family<prometheus::Counter>& refusals_ =
      Counters("vaestream_refusals_total", "Calls that ended without a session, by status");
  prometheus::Family<prometheus::Counter>& ends_ =
      Counters("vaestream_ends_total", "Sessions that ended, by status");
  std::vector<OfModel> models_;
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace

std::unique_ptr<Metrics> Metrics::Create(std::span<const ServedModel> models,
                                         const Scheduler& scheduler, const Limits& limits,
                                         std::function<int64_t()> dropped_logs) {
  return std::make_unique<PrometheusMetrics>(
      models, std::make_shared<Readings>(models, scheduler, limits, std::move(dropped_logs)));
}

}  // namespace vaestream
