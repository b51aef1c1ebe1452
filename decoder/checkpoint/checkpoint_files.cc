#include "decoder/checkpoint/checkpoint_files.h"

#include <algorithm>
#include <filesystem>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "decoder/checkpoint/hub/repository.h"
#include "formats/json.h"
#include "formats/mapped_file.h"

namespace vaestream {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDiffusersStem = "diffusion_pytorch_model";

bool Exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

bool HasFileExtension(const fs::path& path) {
  constexpr std::string_view kExtensions[] = {".safetensors", ".sft", ".pth", ".pt",
                                              ".ckpt",        ".bin", ".json"};
  return std::ranges::count(kExtensions, path.extension().native()) > 0;
}

absl::StatusOr<std::set<std::string>> ParseShardNames(std::string_view index,
                                                      const NameFilter& may_use) {
  ASSIGN_OR_RETURN(const nlohmann::json json, ParseJsonObject(index));
  const auto map = json.find("weight_map");
  std::set<std::string> shards;
  if (map != json.end() && map->is_object()) {
    for (const auto& [tensor, shard] : map->items()) {
      if (!shard.is_string() || fs::path(shard.get<std::string>()).has_parent_path()) {
        return absl::InvalidArgumentError(absl::StrCat(
            "tensor ", Quoted(tensor), " must be in a file beside it, not ", Quoted(shard.dump())));
      }
      if (may_use(tensor)) shards.insert(shard.get<std::string>());
    }
  }
  if (shards.empty()) return absl::InvalidArgumentError("no weight_map lists a decoder's tensors");
  return shards;
}

// Searches this machine, or a repository if it is given one.
class Finder {
 public:
  Finder(std::string source, const SearchHints& hints, hub::Repository* repository)
      : source_(std::move(source)), hints_(hints), repository_(repository) {}

  // Only diffusers' own file names claim the config.json beside them: the one beside a single file
  // may be the diffusion model's.
  absl::StatusOr<Checkpoint> FromFile(const fs::path& file) {
    if (file.filename() == "config.json") {
      return absl::InvalidArgumentError(
          absl::StrCat(source_, " holds no weights; give the folder that it is in"));
    }
    Checkpoint checkpoint;
    if (file.filename().native().starts_with(kDiffusersStem)) {
      ASSIGN_OR_RETURN(checkpoint, WithConfig(file.parent_path()));
    }
    return WithWeights(std::move(checkpoint), file);
  }

  absl::StatusOr<Checkpoint> FromFolder(const fs::path& folder) {
    ASSIGN_OR_RETURN(std::optional<fs::path> weights, DiffusersWeights(folder / "vae"));
    if (weights) return FromFile(*weights);

    absl::Status refusal =
        absl::NotFoundError(absl::StrCat("no model at ", source_, ": it has no ", kDiffusersStem,
                                         " file, at the top or in vae/, nor a VAE where its makers "
                                         "or ComfyUI keep one; name the file",
                                         repository_ != nullptr ? " after a colon" : ""));
    // In some repositories the diffusers files at the top are the diffusion model.
    ASSIGN_OR_RETURN(weights, DiffusersWeights(folder));
    if (weights) {
      absl::StatusOr<Checkpoint> checkpoint = WithConfig(folder);
      if (checkpoint.ok()) return WithWeights(*std::move(checkpoint), *weights);
      refusal = checkpoint.status();
    }

    std::vector<std::string> found;
    for (const std::string_view name : hints_.single_files) {
      ASSIGN_OR_RETURN(const bool has, Has(folder / name));
      if (has) found.push_back(folder / name);
    }
    if (found.empty()) return refusal;
    if (found.size() == 1) return FromFile(found.front());
    return absl::InvalidArgumentError(absl::StrCat(
        source_, " has ", found.size(), " VAEs; name one",
        repository_ != nullptr ? " after a colon: " : ": ", absl::StrJoin(found, " or ")));
  }

 private:
  absl::StatusOr<bool> Has(const fs::path& file) {
    if (repository_ == nullptr) return Exists(file);
    return repository_->Has(file);
  }

  absl::StatusOr<std::string> LocalPath(const fs::path& file) {
    if (repository_ == nullptr) return file;
    return repository_->Fetch(file);
  }

  // The most exact of the weights that save_pretrained can leave, or their index.
  absl::StatusOr<std::optional<fs::path>> DiffusersWeights(const fs::path& folder) {
    if (repository_ != nullptr) {  // Gigabytes are not worth fetching on a file's name alone.
      ASSIGN_OR_RETURN(const bool described, Has(folder / "config.json"));
      if (!described) return std::nullopt;
    }
    for (const std::string_view variant : {"", ".fp32", ".fp16", ".bf16"}) {
      for (const std::string_view format : {".safetensors", ".bin"}) {
        for (const std::string& name :
             {absl::StrCat(kDiffusersStem, variant, format),
              absl::StrCat(kDiffusersStem, format, ".index", variant, ".json")}) {
          ASSIGN_OR_RETURN(const bool has, Has(folder / name));
          if (has) return folder / name;
        }
      }
    }
    return std::nullopt;
  }

  absl::StatusOr<Checkpoint> WithConfig(const fs::path& folder) {
    ASSIGN_OR_RETURN(const bool has, Has(folder / "config.json"));
    if (!has) return Checkpoint{};
    ASSIGN_OR_RETURN(const std::string path, LocalPath(folder / "config.json"));
    ASSIGN_OR_RETURN(Config config, Config::Read(path));
    ASSIGN_OR_RETURN(const auto type, config.String("_class_name"));
    if (type && std::ranges::count(hints_.classes, *type) == 0) {
      return config.Error(absl::StrCat("this is a ", Quoted(*type), ", not an ",
                                       absl::StrJoin(hints_.classes, " or ")));
    }
    return Checkpoint{.config = std::move(config)};
  }

  absl::StatusOr<Checkpoint> WithWeights(Checkpoint checkpoint, const fs::path& file) {
    ASSIGN_OR_RETURN(const std::string path, LocalPath(file));
    if (file.extension() != ".json") {
      checkpoint.origin.weights = {path};
      return checkpoint;
    }
    ASSIGN_OR_RETURN(const MappedFile index, MappedFile::Open(path));
    const MappedFile::Access access(index);
    ASSIGN_OR_RETURN(const auto shards, ParseShardNames(index.bytes(), hints_.may_use),
                     _.SetPrepend() << path << ": ");
    for (const std::string& shard : shards) {
      ASSIGN_OR_RETURN(checkpoint.origin.weights.emplace_back(),
                       LocalPath(file.parent_path() / shard));
    }
    return checkpoint;
  }

  const std::string source_;
  const SearchHints& hints_;
  hub::Repository* const repository_;
};

absl::StatusOr<Checkpoint> FromHub(const std::string& source, const hub::Reference& reference,
                                   const SearchHints& hints) {
  hub::Repository repository(reference, hub::Settings::FromEnvironment());
  Finder finder(source, hints, &repository);
  absl::StatusOr<Checkpoint> checkpoint = HasFileExtension(reference.path)
                                              ? finder.FromFile(reference.path)
                                              : finder.FromFolder(reference.path);
  if (checkpoint.ok()) repository.RememberRevision();
  // What an offline cache lacks, the repository may well have.
  if (absl::IsNotFound(checkpoint.status()) && !repository.offline().ok()) {
    return repository.offline();
  }
  return checkpoint;
}

}  // namespace

absl::StatusOr<Checkpoint> FindCheckpoint(const std::string& source, const SearchHints& hints) {
  std::error_code ignored;
  if (fs::is_directory(source, ignored)) return Finder(source, hints, nullptr).FromFolder(source);
  if (Exists(source)) return Finder(source, hints, nullptr).FromFile(source);
  // A mistyped path should not go to the network.
  const std::optional<hub::Reference> reference = hub::Reference::Parse(source);
  if (reference && !HasFileExtension(reference->repository) && !Exists(*fs::path(source).begin())) {
    return FromHub(source, *reference, hints);
  }
  return absl::NotFoundError(absl::StrCat(
      "no model at ", source, ": give a file of weights, a folder, hf:ORG/NAME[@REVISION][:PATH], ",
      hints.other_sources));
}

}  // namespace vaestream
