#include "decoder/checkpoint/hub/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <initializer_list>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"

namespace vaestream::hub {
namespace {

namespace fs = std::filesystem;
using Names = std::initializer_list<const char*>;

// libcurl's built-in bundle lies in the environment that it was built for, which a host that runs
// the release does not have. These are Debian's, Fedora's, SUSE's and Alpine's.
constexpr const char* kSystemBundles[] = {"/etc/ssl/certs/ca-certificates.crt",
                                          "/etc/pki/tls/certs/ca-bundle.crt",
                                          "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"};

std::string First(Names names, std::string fallback = "") {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return fallback;
}

bool IsOn(Names names) {
  const std::string value = absl::AsciiStrToLower(First(names));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

int Seconds(const char* name) {
  constexpr int64_t kLongest = 30000;  // libcurl refuses much more.
  int64_t seconds = 0;
  return absl::SimpleAtoi(First({name}), &seconds) && seconds > 0 ? std::min(seconds, kLongest)
                                                                  : 10;
}

fs::path Path(Names names, const fs::path& fallback) {
  std::string path = First(names, fallback);
  if (path != "~" && !path.starts_with("~/")) return path;
  const passwd* user = getpwuid(getuid());
  return First({"HOME"}, user != nullptr ? user->pw_dir : "") + path.substr(1);
}

}  // namespace

Settings Settings::FromEnvironment() {
  const fs::path home = Path({"HF_HOME"}, Path({"XDG_CACHE_HOME"}, "~/.cache") / "huggingface");
  Settings settings = {.endpoint = First({"HF_ENDPOINT"}, "https://huggingface.co"),
                       .cache = Path({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub"),
                       .offline = IsOn({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}),
                       .progress = !IsOn({"HF_HUB_DISABLE_PROGRESS_BARS"}),
                       .metadata_seconds = Seconds("HF_HUB_ETAG_TIMEOUT"),
                       .stall_seconds = Seconds("HF_HUB_DOWNLOAD_TIMEOUT"),
                       .ca_file = First({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}),
                       .ca_folder = First({"SSL_CERT_DIR"})};
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  if (!IsOn({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) {
    settings.token = First({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"},
                           ReadWord(Path({"HF_TOKEN_PATH"}, home / "token")));
    std::erase_if(settings.token, absl::ascii_isspace);  // A line break would end the header.
  }
  for (const char* bundle : kSystemBundles) {
    if (settings.ca_file.empty() && settings.ca_folder.empty() && access(bundle, R_OK) == 0) {
      settings.ca_file = bundle;
    }
  }
  return settings;
}

std::string ReadWord(const fs::path& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

}  // namespace vaestream::hub
