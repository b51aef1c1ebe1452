#include "kernels/selfcheck/guarded_run.h"

#include <utility>

#include "absl/status/status_macros.h"

namespace vaestream {

absl::Status GuardedRun::Prepare(Operator& op, std::optional<int> kernel,
                                 std::span<const SeededJob> seeded) {
  ASSIGN_OR_RETURN(bound_, op.Bind(test_.shape, kernel));
  ASSIGN_OR_RETURN(workspace_, NewBuffer(bound_->workspace_bytes()));
  for (const SeededJob& one : seeded) {
    ASSIGN_OR_RETURN(jobs_.emplace_back(), MakeJob(one));
  }
  return absl::OkStatus();
}

absl::Status GuardedRun::CheckMargins() const {
  for (const auto& [data, buffer] : buffers_) RETURN_IF_ERROR(buffer.CheckMargins());
  return absl::OkStatus();
}

absl::StatusOr<std::byte*> GuardedRun::NewBuffer(size_t bytes) {
  ASSIGN_OR_RETURN(GuardedBuffer buffer, GuardedBuffer::Create(set_.device(), bytes));
  std::byte* data = buffer.data();
  buffers_.emplace(data, std::move(buffer));
  return data;
}

absl::StatusOr<Pages> GuardedRun::BlankPages(int count, size_t bytes) {
  Pages pages(count);
  for (void*& page : pages) {
    ASSIGN_OR_RETURN(page, NewBuffer(bytes));
  }
  return pages;
}

absl::StatusOr<Pages> GuardedRun::FilledPages(std::span<const SeededJob::PageStart> starts,
                                              size_t bytes) {
  Pages pages(starts.size());
  for (size_t i = 0; i < starts.size(); ++i) {
    if (starts[i].empty()) continue;
    ASSIGN_OR_RETURN(pages[i], NewBuffer(bytes));
    RETURN_IF_ERROR(buffers_.at(pages[i]).Tile(starts[i]));
  }
  return pages;
}

absl::StatusOr<Pages> GuardedRun::InputPages(const SeededJob& seeded, int part) {
  const Form form = FormOfLaunch(test_.fused.parts[part].form, test_.shape.frames);
  const size_t bytes =
      PageBytes(seeded.extent(part), seeded.shape(part).channels, set_.dtype(), form);
  ASSIGN_OR_RETURN(Pages pages, FilledPages(seeded.input_pages(part), bytes));
  for (int i = 0; BandRows(form) > 0 && i < std::ssize(pages); ++i) {
    if (pages[i] == nullptr) continue;
    RETURN_IF_ERROR(FillBands(seeded, part, i, static_cast<std::byte*>(pages[i])));
  }
  return pages;
}

absl::Status GuardedRun::FillBands(const SeededJob& seeded, int part, int index, std::byte* page) {
  const Form form = test_.fused.parts[part].form;
  const Extent plane = PlaneExtent(seeded.extent(part), form);
  const int bands = plane.height;
  const size_t row_bytes = FrameBytes({1, plane.width}, seeded.shape(part).channels, set_.dtype());
  Device& device = set_.device();
  std::vector<std::vector<std::byte>> rows(int64_t{PlanesOf(form)} * bands);
#pragma omp parallel for schedule(dynamic) if (row_bytes > 1 << 14)
  for (int row = 0; row < std::ssize(rows); ++row) {
    // The first band and the last reach past the frame, and so are like no other.
    const int band = row % bands;
    if (band > SeededJob::kBandPeriod && band + 1 < bands) continue;
    rows[row] = seeded.PlaneRow(part, index, row / bands, band);
  }
  absl::Status status;
  for (const std::vector<std::byte>& row : rows) {
    const std::byte* from = row.empty() ? page - SeededJob::kBandPeriod * row_bytes : row.data();
    status.Update(device.Copy(Queue::kCompute, page, from, row_bytes));
    page += row_bytes;
  }
  status.Update(device.Synchronize());
  return status;
}

absl::StatusOr<Job> GuardedRun::MakeJob(const SeededJob& seeded) {
  const Fused& fused = test_.fused;
  const Requirements needs = set_.RequirementsOf(fused);
  const auto bytes = [&](int part, Form form) {
    return PageBytes(seeded.extent(part), seeded.shape(part).channels, set_.dtype(), form);
  };
  Job job = {.first_frame = test_.first_frame, .seed = test_.seed};
  for (const int part : fused.inputs()) {
    ASSIGN_OR_RETURN(job.inputs.emplace_back(), InputPages(seeded, part));
  }
  const std::vector<int> outputs = fused.outputs();
  const int frames = test_.shape.frames * fused.time_factor();
  for (const int part : outputs) {
    const Form form = FormOfLaunch(fused.parts[part].form, frames);
    Pages& pages = job.outputs.emplace_back();
    if (Is<Pixels>(fused.parts[part].op)) {
      ASSIGN_OR_RETURN(void* data,
                       NewBuffer(frames * PixelBytes(seeded.extent(part), test_.format)));
      ASSIGN_OR_RETURN(void* flag, NewBuffer(sizeof(int32_t)));
      RETURN_IF_ERROR(set_.device().Fill(flag, 0, sizeof(int32_t)));
      job.pixels = {data, test_.format, static_cast<int32_t*>(flag)};
    } else if (part == outputs.front() && test_.in_place && needs.in_place_input) {
      pages = job.inputs[*needs.in_place_input];
    } else {
      ASSIGN_OR_RETURN(pages, BlankPages(PagesFor(form, frames), bytes(part, form)));
    }
  }
  ASSIGN_OR_RETURN(job.kept, FilledPages(seeded.kept_pages(), bytes(outputs.back(), Form::kPlain)));
  ASSIGN_OR_RETURN(job.scratch, BlankPages(needs.scratch_pages[test_.shape.frames],
                                           bytes(outputs.front(), needs.scratch_form)));
  return job;
}

}  // namespace vaestream
