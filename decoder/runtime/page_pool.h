#ifndef VAESTREAM_DECODER_RUNTIME_PAGE_POOL_H_
#define VAESTREAM_DECODER_RUNTIME_PAGE_POOL_H_

#include <cstddef>
#include <map>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "decoder/graph/schedule.h"
#include "kernels/device/device.h"

namespace vaestream {

// Called between the pieces of a long job, such as planning or allocating. It may run the steps of
// sessions that are open, so that they do not wait for the whole job.
using Pause = absl::FunctionRef<void()>;

// Pages of device memory that each hold one frame. Memory enters and leaves the pool only with a
// Reservation, so taking a page never allocates and cannot fail. A page that is given back may be
// taken again at once, since all their users are on one queue. Not thread-safe.
class PagePool {
 private:
  struct SizeClass {
    std::map<std::byte*, Buffer> owned;
    std::vector<std::byte*> free;
  };

  struct Return {
    SizeClass* home;
    void operator()(std::byte* page) const { home->free.push_back(page); }
  };

 public:
  // Goes back to the pool when dropped.
  using Page = std::unique_ptr<std::byte, Return>;

  // The right to hold some pages. Drop it only after them.
  class Reservation {
   public:
    Reservation(const Reservation&) = delete;
    Reservation& operator=(const Reservation&) = delete;
    ~Reservation();

   private:
    friend PagePool;
    explicit Reservation(PagePool& pool) : pool_(pool) {}

    PagePool& pool_;
    PageCounts counts_;
  };

  explicit PagePool(Device& device) : device_(device) {}

  // Allocates all of `counts`, or nothing.
  absl::StatusOr<std::unique_ptr<Reservation>> Reserve(
      const PageCounts& counts, Pause pause = [] {});

  // Its content is undefined.
  Page Take(size_t bytes);

 private:
  Device& device_;
  std::map<size_t, SizeClass> classes_;
};

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_RUNTIME_PAGE_POOL_H_
