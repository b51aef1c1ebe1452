#include "formats/torch.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "formats/convert.h"
#include "formats/pickle.h"
#include "formats/unpack_budget.h"
#include "formats/zip_archive.h"

namespace vaestream {
namespace {

using Kind = PickleValue::Kind;
using Arguments = std::span<const PickleValue* const>;

// The number that the older format pickles first.
constexpr std::string_view kLegacyMagic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

constexpr int kDeepest = 32;
constexpr size_t kHighestRank = 16;

// A tensor's type is the class of its storage, or for the newer types an argument of its own.
struct ElementType {
  std::string_view name;
  std::string_view storage;
  int bytes = 1;
  std::optional<DType> dtype;
  std::optional<Fp8> fp8;
};

constexpr ElementType kTypes[] = {
    {"float32", "FloatStorage", 4, DType::kFp32},
    {"float16", "HalfStorage", 2, DType::kFp16},
    {"bfloat16", "BFloat16Storage", 2, DType::kBf16},
    {"float64", "DoubleStorage", 8, DType::kFp64},
    {.name = "float8_e4m3fn", .fp8 = Fp8::kE4m3},
    {.name = "float8_e5m2", .fp8 = Fp8::kE5m2},
    {.name = "float8_e4m3fnuz", .fp8 = Fp8::kE4m3Fnuz},
    {.name = "float8_e5m2fnuz", .fp8 = Fp8::kE5m2Fnuz},
    {"bool", "BoolStorage", 1},
    {"int8", "CharStorage", 1},
    {"int16", "ShortStorage", 2},
    {"int32", "IntStorage", 4},
    {"int64", "LongStorage", 8},
    {"uint8", "ByteStorage", 1},
    {"uint8", "storage.UntypedStorage", 1},
    {"uint16", "", 2},
    {"uint32", "", 4},
    {"uint64", "", 8},
    {"complex64", "ComplexFloatStorage", 8},
    {"complex128", "ComplexDoubleStorage", 16},
};

constexpr std::string_view kTensorV2 = "torch._utils._rebuild_tensor_v2";
constexpr std::string_view kTensorV3 = "torch._utils._rebuild_tensor_v3";
constexpr std::string_view kParameter = "torch._utils._rebuild_parameter";
constexpr std::string_view kParameterWithState = "torch._utils._rebuild_parameter_with_state";
constexpr std::string_view kTensorWithState = "torch._tensor._rebuild_from_type_v2";

const ElementType* FindType(std::string_view global) {
  if (!absl::ConsumePrefix(&global, "torch.") || global.empty()) return nullptr;
  absl::ConsumePrefix(&global, "cuda.");
  const auto* type = std::ranges::find_if(
      kTypes, [&](const ElementType& t) { return t.name == global || t.storage == global; });
  return type == std::end(kTypes) ? nullptr : type;
}

bool IsNatural(const PickleValue* value) {
  return value->kind == Kind::kInteger && value->integer >= 0;
}

std::optional<std::vector<int64_t>> Naturals(const PickleValue& tuple) {
  if (tuple.kind != Kind::kSequence || tuple.items.size() > kHighestRank ||
      !std::ranges::all_of(tuple.items, IsNatural)) {
    return std::nullopt;
  }
  std::vector<int64_t> values;
  for (const PickleValue* item : tuple.items) values.push_back(item->integer);
  return values;
}

// The persistent id ("storage", class, key, device, count). The device does not matter here.
struct StorageId {
  const ElementType* type = nullptr;
  std::string_view key;
};

std::optional<StorageId> ReadStorageId(const PickleValue& id) {
  constexpr size_t kLongestKey = 64;
  if (id.kind != Kind::kPersistent || id.items.size() < 5) return std::nullopt;
  // A sixth item that is not None makes this a slice of a storage, as PyTorch 0.3 wrote.
  if (id.items.size() > 5 && id.items[5]->kind != Kind::kOpaque) return std::nullopt;
  const StorageId storage = {FindType(id.items[1]->text), id.items[2]->text};
  if (storage.type == nullptr || storage.key.size() > kLongestKey) return std::nullopt;
  return storage;
}

class Reader {
 public:
  Reader(std::string_view file, const NameFilter& wanted)
      : file_(file), wanted_(wanted), budget_(file.size()) {}

  absl::StatusOr<NamedArrays> Read() && {
    ASSIGN_OR_RETURN(const Pickle pickle, LooksLikeZip(file_) ? OpenZip() : OpenLegacy());
    RETURN_IF_ERROR(Walk(*pickle.root, "", 0));
    // Tensors that only an object's attributes hold have no names here.
    if (!has_tensor_ && pickle.root->kind == Kind::kCall) {
      return absl::InvalidArgumentError(absl::StrCat(
          "the file holds an object, ", Quoted(pickle.root->text),
          ", and no tensor beside it; save a tensor, a dict of them, or a module's state_dict()"));
    }
    return std::move(arrays_);
  }

 private:
  absl::StatusOr<Pickle> OpenZip() {
    ASSIGN_OR_RETURN(zip_, ZipArchive::Open(file_));
    const std::vector<std::string> names = zip_->Names();
    const std::string first = names.empty() ? "" : names.front();
    folder_ = first.substr(0, first.find('/') + 1);
    if (!zip_->Has(folder_ + "data.pkl")) {
      return absl::InvalidArgumentError(absl::StrCat(
          "this zip file is neither from torch.save nor a .npz: it has ", Quoted(first),
          " and no data.pkl; save the array with numpy.save, torch.save or safetensors"));
    }
    if (zip_->Has(folder_ + "byteorder")) {
      ASSIGN_OR_RETURN(const SharedBytes order, Unpack("byteorder"));
      big_endian_ = order.view == "big";
    }
    ASSIGN_OR_RETURN(pickle_bytes_, Unpack("data.pkl"));
    return ParsePickle(pickle_bytes_.view);
  }

  // Five pickles: the magic number, a version, facts of the machine, the object and its storages'
  // keys. Then each storage, after its count of elements.
  absl::StatusOr<Pickle> OpenLegacy() {
    std::string_view rest = file_;
    if (rest.substr(0, 32).find(kLegacyMagic) == std::string_view::npos) {
      return absl::InvalidArgumentError("this is a plain pickle; save the tensors with torch.save");
    }
    for (int i = 0; i < 3; ++i) RETURN_IF_ERROR(ParsePickle(rest).status());
    ASSIGN_OR_RETURN(Pickle pickle, ParsePickle(rest));
    ASSIGN_OR_RETURN(const Pickle keys, ParsePickle(rest));
    std::map<std::string_view, int> element_bytes;
    for (const PickleValue& value : pickle.values) {
      if (const auto id = ReadStorageId(value)) element_bytes[id->key] = id->type->bytes;
    }
    for (const PickleValue* key : keys.root->items) {
      const auto size = element_bytes.find(key->text);
      uint64_t count = 0;
      if (rest.size() >= sizeof(count)) std::memcpy(&count, rest.data(), sizeof(count));
      if (size == element_bytes.end() || rest.size() < sizeof(count) ||
          count > (rest.size() - sizeof(count)) / size->second) {
        return absl::InvalidArgumentError(absl::StrCat(
            "the torch.save file is truncated or corrupt at storage ", Quoted(key->text)));
      }
      storages_[key->text] = {rest.substr(sizeof(count), count * size->second)};
      rest.remove_prefix(sizeof(count) + count * size->second);
    }
    return pickle;
  }

  absl::StatusOr<SharedBytes> Unpack(std::string_view entry) {
    return zip_->Read(absl::StrCat(folder_, entry), budget_);
  }

  absl::StatusOr<SharedBytes> Storage(std::string_view key) {
    if (const auto found = storages_.find(key); found != storages_.end()) return found->second;
    if (!zip_) return absl::InvalidArgumentError("its storage is missing");
    ASSIGN_OR_RETURN(const SharedBytes bytes, Unpack(absl::StrCat("data/", key)));
    return storages_[key] = bytes;
  }

  absl::Status Walk(const PickleValue& value, const std::string& name, int depth) {
    if (depth > kDeepest) {
      return absl::InvalidArgumentError(
          absl::StrCat(Quoted(name), " is nested more than ", kDeepest, " deep"));
    }
    RETURN_IF_ERROR(budget_.Spend(sizeof(Array) + name.size()));
    const auto child = [&](const absl::AlphaNum& key) {
      return absl::StrCat(name, name.empty() ? "" : ".", key);
    };
    const Arguments items = value.items;
    if (value.kind == Kind::kSequence) {
      for (size_t i = 0; i < items.size(); ++i) {
        RETURN_IF_ERROR(Walk(*items[i], child(i), depth + 1));
      }
    } else if (value.kind == Kind::kDict) {
      for (size_t i = 0; i < items.size(); i += 2) {
        const PickleValue& key = *items[i];
        // A key that has no plain spelling, such as a tuple, goes by its place.
        const int64_t number = key.kind == Kind::kInteger ? key.integer : i / 2;
        RETURN_IF_ERROR(Walk(
            *items[i + 1], key.kind == Kind::kString ? child(key.text) : child(number), depth + 1));
      }
    } else if (value.kind == Kind::kCall && !items.empty()) {
      if (value.text == kParameter || value.text == kParameterWithState) {
        return Walk(*items[0], name, depth + 1);
      }
      // Its arguments are the real call's callee, a class, that call's arguments and attributes.
      if (value.text == kTensorWithState && items.size() == 4) {
        return AddTensor(items[0]->text, items[2]->items, name);
      }
      return AddTensor(value.text, items, name);
    }
    return absl::OkStatus();
  }

  absl::Status AddTensor(std::string_view callee, Arguments arguments, const std::string& name) {
    if (callee != kTensorV2 && callee != kTensorV3) return absl::OkStatus();
    has_tensor_ = true;
    if (wanted_ && !wanted_(name)) return absl::OkStatus();
    ASSIGN_OR_RETURN(Array array, ReadTensor(arguments, callee == kTensorV3),
                     _.SetPrepend()
                         << (name.empty() ? "the tensor" : "tensor " + Quoted(name)) << ": ");
    if (arrays_.emplace(name, std::move(array)).second) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat("two tensors are named ", Quoted(name)));
  }

  // The arguments: storage, offset, shape, strides, requires_grad, hooks, [type], [flags].
  absl::StatusOr<Array> ReadTensor(Arguments arguments, bool has_type) {
    constexpr std::string_view kMalformed = "its storage, type, shape or strides are malformed";
    const size_t required = has_type ? 7 : 6;
    if (arguments.size() < required) return absl::InvalidArgumentError(kMalformed);
    const auto id = ReadStorageId(*arguments[0]);
    const auto shape = Naturals(*arguments[2]);
    const auto strides = Naturals(*arguments[3]);
    if (!id || !IsNatural(arguments[1]) || !shape || !strides || shape->size() != strides->size()) {
      return absl::InvalidArgumentError(kMalformed);
    }
    const ElementType* type = has_type ? FindType(arguments[6]->text) : id->type;
    const auto bytes = type != nullptr ? CheckedBytes(*shape, type->bytes) : std::nullopt;
    if (!bytes) return absl::InvalidArgumentError(kMalformed);
    Array array = {.dtype = type->dtype, .type_name = std::string(type->name), .shape = *shape};
    if (!type->dtype && !type->fp8) return array;
    if (arguments.size() > required && !arguments[required]->items.empty()) {
      return absl::InvalidArgumentError("it is lazily negated; save its resolve_neg()");
    }
    RETURN_IF_ERROR(budget_.Spend(*bytes));
    if (*bytes > 0) {
      ASSIGN_OR_RETURN(const SharedBytes storage, Storage(id->key));
      RETURN_IF_ERROR(View(storage, arguments[1]->integer, *strides, type->bytes, array));
    }
    if (type->fp8) {
      WidenFp8(*type->fp8, array);
    } else if (big_endian_) {
      SwapBytes(array);
    }
    return array;
  }

  // Gives `array`, which is not empty, its values in row-major order.
  static absl::Status View(const SharedBytes& storage, int64_t offset,
                           std::span<const int64_t> strides, int element_bytes, Array& array) {
    int64_t last = offset;
    int64_t count = 1;
    bool overflows = false;
    bool dense = true;
    for (size_t axis = strides.size(); axis-- > 0;) {
      int64_t reach = 0;
      overflows |= __builtin_mul_overflow(array.shape[axis] - 1, strides[axis], &reach) ||
                   __builtin_add_overflow(last, reach, &last);
      dense &= array.shape[axis] == 1 || strides[axis] == count;
      count *= array.shape[axis];
    }
    if (overflows || last >= storage.view.size() / element_bytes) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s with strides %s from element %d passes the end of its storage of %d bytes",
          ShapeText(array.shape), ShapeText(strides), offset, storage.view.size()));
    }
    array.data = storage.view.substr(offset * element_bytes, (last - offset + 1) * element_bytes);
    array.copy = storage.copy;
    if (!dense) Gather(strides, element_bytes, array);
    return absl::OkStatus();
  }

  const std::string_view file_;
  const NameFilter& wanted_;
  UnpackBudget budget_;

  std::optional<ZipArchive> zip_;
  std::string folder_;  // That every entry lies in.
  SharedBytes pickle_bytes_;
  bool big_endian_ = false;

  std::map<std::string_view, SharedBytes> storages_;
  NamedArrays arrays_;
  bool has_tensor_ = false;  // Wanted or not.
};

}  // namespace

bool LooksLikeTorch(std::string_view file) {
  return LooksLikeZip(file) || file.starts_with('\x80');
}

absl::StatusOr<NamedArrays> ParseTorch(std::string_view file, const NameFilter& wanted) {
  return Reader(file, wanted).Read();
}

}  // namespace vaestream
