#include "decoder/graph/one_latent_schedule.h"

#include <algorithm>
#include <ranges>

namespace vaestream {
namespace {

// All but its scratch pages, whose ids other launches use afresh.
std::set<PageId> PagesOf(const Launch& launch) {
  std::set<PageId> pages(launch.kept.begin(), launch.kept.end());
  for (const auto* operands : {&launch.inputs, &launch.outputs}) {
    for (const PageIds& ids : *operands) pages.insert(ids.begin(), ids.end());
  }
  pages.erase(PageId{});
  return pages;
}

// Those that it overwrites, which live on as its output.
PageIds TakenOver(const Launch& launch) {
  return launch.in_place_input ? launch.inputs[*launch.in_place_input] : PageIds{};
}

}  // namespace

OneLatentSchedule::OneLatentSchedule(const Schedule& schedule)
    : schedule_(schedule), launch_frames_(schedule.layers().size()) {
  programs_.push_back(schedule.For({}));
  for (int step = 1; step <= schedule.clock().FlushSteps(1); ++step) {
    programs_.push_back(schedule.For({step, 1}));
  }
  std::set<PageId> used_later;
  for (Program& program : std::views::reverse(programs_)) {
    for (Launch& launch : std::views::reverse(program)) {
      if (launch.layer != Launch::kLatent) launch_frames_[launch.layer].insert(launch.frames);
      // A first frame only writes them, for the tile after it.
      const auto read = [&](PageId page) { return used_later.contains(page); };
      if (launch.first_frame == 0 && std::ranges::none_of(launch.kept, read)) launch.kept.clear();
      launch.give_back = launch.scratch;
      for (const PageId page : TakenOver(launch)) used_later.insert(page);
      for (const PageId page : PagesOf(launch)) {
        if (used_later.insert(page).second) launch.give_back.push_back(page);
      }
    }
  }
}

PageNeeds OneLatentSchedule::pages(Extent latent) const {
  std::set<PageId> live;
  const auto raise = [&](PageCounts& most) {
    PageCounts counts;
    for (const PageId page : live) ++counts[schedule_.PageBytes(page, latent)];
    for (const auto& [bytes, count] : counts) most[bytes] = std::max(most[bytes], count);
  };
  PageNeeds needs;
  for (const Program& program : programs_) {
    for (const Launch& launch : program) {
      live.merge(PagesOf(launch));
      live.insert(launch.scratch.begin(), launch.scratch.end());
      for (const PageId page : TakenOver(launch)) live.erase(page);
      raise(needs.working);
      for (const PageId page : launch.give_back) live.erase(page);
    }
    raise(needs.cache);
  }
  for (const auto& [bytes, count] : needs.cache) needs.working[bytes] -= count;
  return needs;
}

}  // namespace vaestream
