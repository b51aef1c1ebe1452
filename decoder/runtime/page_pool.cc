#include "decoder/runtime/page_pool.h"

#include <utility>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"

namespace vaestream {

PagePool::Reservation::~Reservation() {
  for (const auto& [bytes, count] : counts_) {
    SizeClass& pages = pool_.classes_.at(bytes);
    CHECK_GE(pages.free.size(), count) << "pages outlived their reservation";
    for (int i = 0; i < count; ++i) {
      pages.owned.erase(pages.free.back());
      pages.free.pop_back();
    }
  }
}

absl::StatusOr<std::unique_ptr<PagePool::Reservation>> PagePool::Reserve(const PageCounts& counts,
                                                                         Pause pause) {
  std::unique_ptr<Reservation> reservation(new Reservation(*this));
  for (const auto& [bytes, count] : counts) {
    SizeClass& pages = classes_[bytes];
    pages.free.reserve(pages.owned.size() + count);
    for (int i = 0; i < count; ++i) {
      ASSIGN_OR_RETURN(Buffer buffer, device_.Allocate(bytes));
      pages.free.push_back(buffer.get());
      pages.owned.emplace(pages.free.back(), std::move(buffer));
      ++reservation->counts_[bytes];
      pause();
    }
  }
  return reservation;
}

PagePool::Page PagePool::Take(size_t bytes) {
  SizeClass& pages = classes_.at(bytes);
  CHECK(!pages.free.empty()) << "more pages of " << bytes << " bytes taken than reserved";
  Page page(pages.free.back(), {&pages});
  pages.free.pop_back();
  return page;
}

}  // namespace vaestream
