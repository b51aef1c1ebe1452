#include "cli/decode_many.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <filesystem>
#include <future>
#include <map>
#include <system_error>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "cli/clip.h"
#include "cli/clip_job.h"
#include "cli/input_list.h"
#include "cli/output_folder.h"
#include "cli/progress.h"

namespace vaestream::cli {
namespace {

namespace fs = std::filesystem;

// While one clip's file is read and another's output is finished, a third keeps the device busy.
constexpr int kJobsForAReplica = 3;
constexpr absl::Duration kPollTime = absl::Milliseconds(50);
// How long a server may stay full after our other sessions on it have ended.
constexpr absl::Duration kWaitForRoom = absl::Seconds(1);

// One clip to decode.
struct Task {
  fs::path name;
  std::string subject;  // The file, and the item if it is a batch.
  Clip clip;
};

struct Tally {
  size_t settled() const { return written + skipped + failures.size(); }

  // Most errors name the file already.
  void Fail(const fs::path& name, const std::string& path, const std::string& subject,
            const absl::Status& status) {
    std::string_view message = status.message();
    absl::ConsumePrefix(&message, path + ": ");
    failures[name] = absl::StrCat(subject, ": ", message);
  }

  size_t total = 0;  // It grows as batches are opened.
  size_t written = 0;
  size_t skipped = 0;
  std::map<fs::path, std::string> failures;  // By the output's name.
};

// Turns a file into the clips that are still to decode.
struct Planner {
  // What a file leaves to do. Its other clips are counted in `tally`, whose total has it as one.
  std::vector<Task> Plan(const fs::path& name, const std::optional<v1::Model>& model,
                         Tally& tally) const {
    const auto skips = [&](const fs::path& output) {
      const bool done = options.skip_existing && folder.Has(output);
      if (done) ++tally.skipped;
      return done;
    };
    // Only the file can tell which outputs all its items have.
    if (!options.all_items && skips(name)) return {};
    DecodeOptions one = each;
    one.latents = inputs.files.at(name);
    if (options.all_items) one.selection.item = 0;
    const absl::StatusOr<Clip> clip = Clip::Open(one, model);
    if (!clip.ok()) {
      tally.Fail(name, one.latents, one.latents, clip.status());
      return {};
    }
    const int64_t items = options.all_items ? clip->file.items() : 1;
    if (items == 1 && options.all_items && skips(name)) return {};
    if (items == 1) return {{name, one.latents, *clip}};

    tally.total += items - 1;
    std::vector<Task> tasks;
    const auto digits = static_cast<int>(std::to_string(items - 1).size());
    for (int64_t item = 0; item < items; ++item) {
      Task task = {absl::StrFormat("%s.%0*d", name.string(), digits, item),
                   absl::StrCat(one.latents, ", item ", item), *clip};
      task.clip.file.SelectItem(item);
      if (const auto other = inputs.files.find(task.name); other != inputs.files.end()) {
        tally.Fail(
            task.name / "item", one.latents, task.subject,
            absl::AlreadyExistsError(absl::StrCat("its output would have the name of that of ",
                                                  other->second.string(), "; rename one")));
      } else if (!skips(task.name)) {
        tasks.push_back(std::move(task));
      }
    }
    return tasks;
  }

  const DecodeOptions& each;
  const ManyOptions& options;
  const InputList& inputs;
  const OutputFolder& folder;
};

// Shares the files among threads, each of which reads, decodes and writes one clip at a time.
class Workers {
 public:
  Workers(const Planner& planner, std::shared_ptr<client::Replicas> replicas, v1::Model model)
      : planner_(planner),
        replicas_(std::move(replicas)),
        model_(std::move(model)),
        next_file_(planner.inputs.files.begin()),
        tally_{.total = planner.inputs.files.size()} {}

  // An error is why it stopped early.
  absl::Status Run(int jobs) {
    std::vector<std::future<void>> threads(jobs);
    for (auto& thread : threads) thread = std::async(std::launch::async, [this] { Work(); });
    Progress progress;
    for (auto& thread : threads) {
      do {
        const absl::MutexLock lock(mutex_);
        const size_t failed = tally_.failures.size();
        progress.Show(absl::StrCat(tally_.settled(), " of ", tally_.total, " clips",
                                   failed > 0 ? absl::StrCat(", ", failed, " failed") : ""),
                      frames_);
      } while (thread.wait_for(absl::ToChronoMilliseconds(kPollTime)) != std::future_status::ready);
      thread.get();
    }
    return Stopped();
  }

  Tally tally() const {
    const absl::MutexLock lock(mutex_);
    return tally_;
  }

 private:
  void Work() {
    while (std::optional<Task> task = Next()) {
      const absl::Status status = Decode(*task);
      const bool stopped = !Stopped().ok();
      const absl::MutexLock lock(mutex_);
      if (status.ok()) {
        ++tally_.written;
      } else if (!stopped) {
        tally_.Fail(task->name, task->clip.options.latents, task->subject, status);
      }
    }
  }

  // A file is opened only when a thread needs work, so memory does not grow with their number.
  std::optional<Task> Next() {
    while (Stopped().ok()) {
      fs::path name;
      {
        // A file that another thread is opening may turn out to be a batch.
        const auto decided = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
          return !ready_.empty() || next_file_ != planner_.inputs.files.end() || opening_ == 0;
        };
        const absl::MutexLock lock(mutex_, absl::Condition(&decided));
        if (!ready_.empty()) {
          Task task = std::move(ready_.front());
          ready_.pop_front();
          return task;
        }
        if (next_file_ == planner_.inputs.files.end()) break;
        name = (next_file_++)->first;
        ++opening_;
      }
      Tally found;
      std::vector<Task> tasks = planner_.Plan(name, model_, found);
      if (!tasks.empty()) std::ranges::for_each(tasks.front().clip.warnings, Progress::Warn);
      const absl::MutexLock lock(mutex_);
      --opening_;
      tally_.total += found.total;
      tally_.skipped += found.skipped;
      tally_.failures.merge(found.failures);
      std::ranges::move(tasks, std::back_inserter(ready_));
    }
    return std::nullopt;
  }

  // A clip that no server admits may only have lost its place to our other clips, so it tries again
  // when those have ended. It also waits for replicas to come back, as a broken session would.
  absl::Status Decode(const Task& task) {
    bool refused = false;
    {
      const absl::ReaderMutexLock beside_others(turn_);
      const absl::Status status = Attempt(task, refused);
      if (!refused) return status;
    }
    const absl::WriterMutexLock alone(turn_);
    for (const absl::Time start = absl::Now();; absl::SleepFor(4 * kPollTime)) {
      const absl::Status status = Attempt(task, refused);
      if (!refused) return status;
      const bool lost = absl::IsUnavailable(status);
      const absl::Duration patience =
          lost ? absl::Seconds(task.clip.options.resume_seconds) : kWaitForRoom;
      if (absl::Now() - start < patience) continue;
      const absl::MutexLock lock(mutex_);
      if (lost) lost_ = status;
      return status;
    }
  }

  // Sets `refused` if every server was full or out of reach.
  absl::Status Attempt(const Task& task, bool& refused) {
    refused = false;
    RETURN_IF_ERROR(Stopped());
    OutputOptions options = task.clip.options.output;
    options.name = planner_.folder.PathOf(task.name, task.clip.IsStill());
    std::error_code ignored;  // Destination::Open reports a folder that is missing.
    fs::create_directories(planner_.each.output.name / task.name.parent_path(), ignored);
    ASSIGN_OR_RETURN(const Destination output,
                     Destination::Open(options, task.clip.options.latents));
    std::optional<uint64_t> counted;
    const auto count = [&](uint64_t frames, uint64_t /*total*/) {
      frames_ += frames - counted.value_or(0);
      counted = frames;
    };
    const absl::Status status =
        DecodeClip(task.clip, output, {replicas_, signals_, /*only_these_weights=*/true, count})
            .status();
    refused = !counted && (absl::IsResourceExhausted(status) || absl::IsUnavailable(status));
    return status;
  }

  absl::Status Stopped() const {
    RETURN_IF_ERROR(signals_.status());
    const absl::MutexLock lock(mutex_);
    return lost_;
  }

  const Planner& planner_;
  const std::shared_ptr<client::Replicas> replicas_;
  const v1::Model model_;
  const SignalGuard signals_;
  std::atomic<uint64_t> frames_ = 0;

  absl::Mutex turn_ ABSL_ACQUIRED_BEFORE(mutex_);  // Each clip in progress holds it.
  mutable absl::Mutex mutex_;
  std::map<fs::path, fs::path>::const_iterator next_file_ ABSL_GUARDED_BY(mutex_);
  int opening_ ABSL_GUARDED_BY(mutex_) = 0;
  std::deque<Task> ready_ ABSL_GUARDED_BY(mutex_);
  Tally tally_ ABSL_GUARDED_BY(mutex_);
  absl::Status lost_ ABSL_GUARDED_BY(mutex_);  // Why no replica answers.
};

absl::Status Report(const Tally& tally, const std::string& folder, const absl::Status& stopped) {
  absl::FPrintF(stderr, "Wrote %d %s to %s%s\n", tally.written,
                tally.written == 1 ? "output" : "outputs", folder,
                tally.skipped > 0 ? absl::StrCat("; skipped ", tally.skipped, " done before") : "");
  for (const auto& [name, failure] : tally.failures) absl::FPrintF(stderr, "Failed: %s\n", failure);
  if (tally.settled() < tally.total) {
    return {stopped.code(),
            absl::StrFormat("%s; %d of %d clips are left, which a run with --skip-existing will do",
                            stopped.message(), tally.total - tally.settled(), tally.total)};
  }
  if (tally.failures.empty()) return absl::OkStatus();
  return absl::AbortedError(
      absl::StrFormat("%d of %d clips failed", tally.failures.size(), tally.total));
}

absl::StatusOr<v1::Model> FindModel(const client::Replicas& replicas, const std::string& name) {
  ASSIGN_OR_RETURN(const std::vector<v1::Model> models, replicas.ListModels());
  if (const std::optional<v1::Model> model = ChooseModel(models, name)) return *model;
  const auto put_name = [](std::string* out, const v1::Model& model) {
    absl::StrAppend(out, Quoted(model.name()));
  };
  return absl::NotFoundError(absl::StrCat(
      name.empty() ? "" : absl::StrCat("there is no model ", Quoted(name), "; "), "the server has ",
      absl::StrJoin(models, ", ", put_name), "; choose one with --name"));
}

}  // namespace

bool ManyOptions::Applies() const {
  std::error_code ignored;
  return inputs.size() != 1 || fs::is_directory(inputs.front(), ignored) || format || all_items ||
         skip_existing || jobs;
}

absl::Status RunDecodeMany(const DecodeOptions& each, const ManyOptions& options,
                           const std::function<absl::StatusOr<std::string>()>& server_address) {
  ASSIGN_OR_RETURN(const InputList inputs, ListInputs(options.inputs));
  ASSIGN_OR_RETURN(const OutputFolder folder, OutputFolder::Create(each.output, options, inputs));
  std::ranges::for_each(inputs.warnings, Progress::Warn);
  const Planner planner = {each, options, inputs, folder};

  Tally without_a_model = {.total = inputs.files.size()};
  const auto is_settled = [&](const auto& file) {
    return planner.Plan(file.first, std::nullopt, without_a_model).empty();
  };
  if (std::ranges::all_of(inputs.files, is_settled)) {
    return Report(without_a_model, each.output.name, absl::OkStatus());
  }

  ASSIGN_OR_RETURN(const std::string address, server_address());
  ASSIGN_OR_RETURN(const auto replicas, client::Replicas::Create(address, each.connection));
  ASSIGN_OR_RETURN(const v1::Model model, FindModel(*replicas, each.model_name));
  const int jobs = options.jobs.value_or(kJobsForAReplica * replicas->LookUp().size());
  Workers workers(planner, replicas, model);
  const absl::Status stopped = workers.Run(jobs);
  return Report(workers.tally(), each.output.name, stopped);
}

}  // namespace vaestream::cli
