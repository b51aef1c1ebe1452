// Python's pickles, protocols 2 to 5, read as data: a call is recorded and never made.
#ifndef VAESTREAM_FORMATS_PICKLE_H_
#define VAESTREAM_FORMATS_PICKLE_H_

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace vaestream {

// Values can be shared and can contain themselves, so a walk must bound its depth and its steps.
struct PickleValue {
  enum class Kind : uint8_t {
    kOpaque,      // None, a float, bytes, a vast integer, or what an object's method returns.
    kInteger,     // `integer`; also a boolean.
    kString,      // `text`.
    kSequence,    // `items` of a tuple, list or set.
    kDict,        // `items`: each key, then its value.
    kGlobal,      // `text` is "module.name".
    kCall,        // Of the global `text` with the arguments `items`.
    kPersistent,  // A reference to data outside the pickle, described by `items`.
  };

  Kind kind = Kind::kOpaque;
  int64_t integer = 0;
  std::string_view text;
  std::vector<const PickleValue*> items;
};

// Owns the values. Their strings point into the bytes that were parsed.
struct Pickle {
  Pickle() = default;
  Pickle(Pickle&&) = default;  // A copy would point into the original.

  const PickleValue* root = nullptr;
  std::deque<PickleValue> values;
  std::deque<std::string> globals;
};

// Consumes one pickle from the front of `bytes`. An object that is given items, such as an
// OrderedDict, comes out as a dict or a sequence. Objects' attributes are dropped. INVALID_ARGUMENT
// if it is malformed.
absl::StatusOr<Pickle> ParsePickle(std::string_view& bytes);

}  // namespace vaestream

#endif  // VAESTREAM_FORMATS_PICKLE_H_
