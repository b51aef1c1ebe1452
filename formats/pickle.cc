#include "formats/pickle.h"

#include <cstring>
#include <map>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace vaestream {
namespace {

using Kind = PickleValue::Kind;
using Items = std::vector<const PickleValue*>;

// A tensor takes about 30. Each costs memory, as does each argument that a call copies.
constexpr int kMostOpcodes = 1 << 20;
constexpr size_t kMostArguments = 16;

// The opcodes of Python's pickletools that protocols 2 to 5 use for data.
// clang-format off
enum Opcode : uint8_t {
  kMark = '(', kStop = '.', kPop = '0', kPopMark = '1', kNone = 'N', kBinFloat = 'G',
  kBinInt = 'J', kBinInt1 = 'K', kBinInt2 = 'M', kLong1 = 0x8a, kTrue = 0x88, kFalse = 0x89,
  kBinString = 'T', kShortBinString = 'U', kBinUnicode = 'X', kShortBinUnicode = 0x8c,
  kBinBytes = 'B', kShortBinBytes = 'C', kBinBytes8 = 0x8e, kByteArray8 = 0x96, kLong4 = 0x8b,
  kEmptyTuple = ')', kTuple = 't', kTuple1 = 0x85, kTuple2 = 0x86, kTuple3 = 0x87,
  kEmptyList = ']', kAppend = 'a', kAppends = 'e', kEmptySet = 0x8f, kAddItems = 0x90,
  kFrozenSet = 0x91, kEmptyDict = '}', kSetItem = 's', kSetItems = 'u',
  kBinGet = 'h', kLongBinGet = 'j', kBinPut = 'q', kLongBinPut = 'r', kMemoize = 0x94,
  kGlobal = 'c', kStackGlobal = 0x93, kReduce = 'R', kNewObj = 0x81, kBuild = 'b',
  kNewObjEx = 0x92, kBinPersId = 'Q', kProto = 0x80, kFrame = 0x95,
};
// clang-format on

// After a fault the helpers give harmless values, so that only Parse has to look for one.
class Parser {
 public:
  explicit Parser(std::string_view& bytes) : bytes_(bytes) {}

  absl::StatusOr<Pickle> Parse() && {
    for (int count = 0; count < kMostOpcodes; ++count) {
      const auto opcode = static_cast<Opcode>(Unsigned(1));
      if (opcode == kStop) {
        pickle_.root = Pop();
      } else {
        Step(opcode);
      }
      RETURN_IF_ERROR(status_);
      if (opcode == kStop) return std::move(pickle_);
    }
    return absl::InvalidArgumentError(absl::StrCat("the pickle has more than ", kMostOpcodes,
                                                   " opcodes; save the tensors by themselves"));
  }

 private:
  void Step(Opcode opcode) {
    // clang-format off
    switch (opcode) {
      case kProto:           Take(1); return;
      case kFrame:           Take(8); return;
      case kMark:            return marks_.push_back(stack_.size());
      case kPop: case kBuild: Pop(); return;
      case kPopMark:         PopToMark(); return;

      case kNone:            return Push({});
      case kBinFloat:        return PushOpaque(8);
      case kShortBinBytes:   return PushOpaque(Unsigned(1));
      case kBinBytes: case kLong4:       return PushOpaque(Unsigned(4));
      case kByteArray8: case kBinBytes8: return PushOpaque(Unsigned(8));
      case kTrue:            return PushInteger(1);
      case kFalse:           return PushInteger(0);
      case kBinInt1:         return PushInteger(Unsigned(1));
      case kBinInt2:         return PushInteger(Unsigned(2));
      case kBinInt:          return PushSigned(4);
      case kLong1:           return PushSigned(Unsigned(1));
      case kShortBinString: case kShortBinUnicode: return PushString(Unsigned(1));
      case kBinString: case kBinUnicode:           return PushString(Unsigned(4));

      case kEmptyTuple: case kEmptyList: case kEmptySet: return PushSequence({});
      case kTuple1: case kTuple2: case kTuple3: return PushSequence(Pop(opcode - kTuple1 + 1));
      case kTuple: case kFrozenSet:             return PushSequence(PopToMark());
      case kAppend:                             return Extend(Kind::kSequence, Pop(1));
      case kAppends: case kAddItems:            return Extend(Kind::kSequence, PopToMark());
      case kEmptyDict:       return Push({.kind = Kind::kDict});
      case kSetItem:         return Extend(Kind::kDict, Pop(2));
      case kSetItems:        return Extend(Kind::kDict, PopToMark());

      case kBinPut:          return Remember(Unsigned(1));
      case kLongBinPut:      return Remember(Unsigned(4));
      case kMemoize:         return Remember(memo_.size());
      case kBinGet:          return Recall(Unsigned(1));
      case kLongBinGet:      return Recall(Unsigned(4));

      case kGlobal: case kStackGlobal: return PushGlobal(opcode);
      case kReduce: case kNewObj:      return PushCall();
      case kNewObjEx:        Pop(); return PushCall();
      case kBinPersId:       return PushPersistent();
      default: return Fail(absl::StrFormat("has the opcode 0x%02x, which is not one for data",
                                           static_cast<int>(opcode)));
    }
    // clang-format on
  }

  void Fail(std::string_view what) {
    status_.Update(absl::InvalidArgumentError(absl::StrCat("the pickle ", what)));
  }

  std::string_view Take(uint64_t size) {
    if (size > bytes_.size()) Fail("is truncated");
    const std::string_view taken = bytes_.substr(0, size);
    bytes_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view Line() {
    const std::string_view line = Take(bytes_.find('\n'));
    Take(1);
    return line;
  }

  uint64_t Unsigned(size_t size) {
    uint64_t value = 0;
    const std::string_view taken = Take(size);
    if (!taken.empty()) std::memcpy(&value, taken.data(), taken.size());
    return value;
  }

  void Push(PickleValue value) { stack_.push_back(&pickle_.values.emplace_back(std::move(value))); }
  void PushInteger(int64_t value) { Push({.kind = Kind::kInteger, .integer = value}); }
  void PushString(uint64_t size) { Push({.kind = Kind::kString, .text = Take(size)}); }
  void PushSequence(Items items) { Push({.kind = Kind::kSequence, .items = std::move(items)}); }

  void PushOpaque(uint64_t size) {
    Take(size);
    Push({});
  }

  void PushSigned(size_t size) {
    if (size > sizeof(int64_t)) return PushOpaque(size);
    const size_t spare_bits = (64 - 8 * size) % 64;
    PushInteger(static_cast<int64_t>(Unsigned(size) << spare_bits) >> spare_bits);
  }

  void PushGlobal(Opcode opcode) {
    std::string_view module;
    std::string_view name;
    if (opcode == kGlobal) {
      module = Line();
      name = Line();
    } else {
      name = Pop()->text;
      module = Pop()->text;
    }
    const std::string& global = pickle_.globals.emplace_back(absl::StrCat(module, ".", name));
    Push({.kind = Kind::kGlobal, .text = global});
  }

  void PushCall() {
    const PickleValue* arguments = Pop();
    const PickleValue* callee = Pop();
    // Nothing that makes a tensor is called in any other way, or with more.
    if (callee->kind != Kind::kGlobal || !IsShortTuple(*arguments)) return Push({});
    Push({.kind = Kind::kCall, .text = callee->text, .items = arguments->items});
  }

  void PushPersistent() {
    const PickleValue* id = Pop();
    Push({.kind = Kind::kPersistent, .items = IsShortTuple(*id) ? id->items : Items()});
  }

  PickleValue* Top() {
    if (stack_.size() == (marks_.empty() ? 0 : marks_.back())) {
      Fail("takes from an empty stack");
      Push({});
    }
    return stack_.back();
  }

  const PickleValue* Pop() {
    const PickleValue* top = Top();
    stack_.pop_back();
    return top;
  }

  Items Pop(size_t count) {
    Items items(count);
    while (count-- > 0) items[count] = Pop();
    return items;
  }

  Items PopToMark() {
    if (marks_.empty()) {
      Fail("lacks a mark");
      return {};
    }
    Items items = Pop(stack_.size() - marks_.back());
    marks_.pop_back();
    return items;
  }

  static bool IsShortTuple(const PickleValue& value) {
    return value.kind == Kind::kSequence && value.items.size() <= kMostArguments;
  }

  void Extend(Kind kind, const Items& items) {
    PickleValue* container = Top();
    // An OrderedDict, a deque or a subclass of a container is made by a call, and then filled.
    if (container->kind == Kind::kCall || container->kind == Kind::kOpaque) {
      *container = {.kind = kind};
    }
    if (container->kind != kind || (kind == Kind::kDict && items.size() % 2 != 0)) {
      return Fail("adds items to what cannot take them");
    }
    container->items.insert(container->items.end(), items.begin(), items.end());
  }

  void Remember(uint64_t key) { memo_[key] = Top(); }

  void Recall(uint64_t key) {
    const auto found = memo_.find(key);
    if (found == memo_.end()) return Fail("refers to a value that it has not stored");
    stack_.push_back(found->second);
  }

  std::string_view& bytes_;
  absl::Status status_;
  Pickle pickle_;
  std::vector<PickleValue*> stack_;
  std::vector<size_t> marks_;
  std::map<uint64_t, PickleValue*> memo_;
};

}  // namespace

absl::StatusOr<Pickle> ParsePickle(std::string_view& bytes) { return Parser(bytes).Parse(); }

}  // namespace vaestream
