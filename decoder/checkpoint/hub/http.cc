#include "decoder/checkpoint/hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <memory>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/cord.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "formats/array.h"

namespace vaestream::hub {
namespace {

constexpr int kMostRedirects = 10;
constexpr absl::Duration kMostPatience = absl::Minutes(10);
// The key of a status's payload that holds the response's Retry-After.
constexpr std::string_view kRetryAfter = "vaestream/retry-after";

// The header is a number of seconds or a date.
std::optional<absl::Duration> PauseAskedBy(const absl::Status& status) {
  const std::string text(status.GetPayload(kRetryAfter).value_or(absl::Cord()));
  if (int64_t seconds = 0; absl::SimpleAtoi(text, &seconds)) return absl::Seconds(seconds);
  const time_t date = curl_getdate(text.c_str(), nullptr);
  if (date < 0) return std::nullopt;
  return absl::FromTimeT(date) - absl::Now();
}

// "https://host:port/". With the slash, no other origin starts with it.
std::string Origin(const std::string& url) {
  return url.substr(0, url.find('/', url.find("//") + 2)) + "/";
}

const char* OrNull(const std::string& text) { return text.empty() ? nullptr : text.c_str(); }

// One request and the redirects that follow it. With no `sink` it is a HEAD.
class Transfer {
 public:
  Transfer(const Settings& settings, int64_t offset, const BodySink* sink)
      : settings_(settings), sink_(sink) {
    Set(CURLOPT_ERRORBUFFER, error_.data());
    Set(CURLOPT_NOSIGNAL, 1L);
    Set(CURLOPT_USERAGENT, "vaestream");
    Set(CURLOPT_PROTOCOLS_STR, settings.endpoint.starts_with("http:") ? "http,https" : "https");
    Set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    Set(CURLOPT_WRITEFUNCTION, &Write);
    Set(CURLOPT_WRITEDATA, this);
    if (!settings.ca_file.empty() || !settings.ca_folder.empty()) {
      for (const auto file : {CURLOPT_CAINFO, CURLOPT_PROXY_CAINFO}) {
        Set(file, OrNull(settings.ca_file));
      }
      for (const auto folder : {CURLOPT_CAPATH, CURLOPT_PROXY_CAPATH}) {
        Set(folder, OrNull(settings.ca_folder));
      }
    }
    if (sink == nullptr) {
      Set(CURLOPT_NOBODY, 1L);
      Set(CURLOPT_TIMEOUT, long{settings.metadata_seconds});
      return;
    }
    Set(CURLOPT_CONNECTTIMEOUT, long{settings.stall_seconds});
    Set(CURLOPT_LOW_SPEED_TIME, long{settings.stall_seconds});
    Set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    if (offset > 0) Set(CURLOPT_RANGE, absl::StrCat(offset, "-").c_str());
  }

  absl::StatusOr<Response> Run(const std::string& path) && {
    std::string url = settings_.endpoint + path;
    for (int hop = 0; hop <= kMostRedirects; ++hop) {
      Set(CURLOPT_URL, url.c_str());
      const bool trusted = url.starts_with(Origin(settings_.endpoint));
      Set(CURLOPT_XOAUTH2_BEARER, trusted ? OrNull(settings_.token) : nullptr);
      response_ = {};
      const CURLcode result = curl_easy_perform(curl_.get());
      RETURN_IF_ERROR(sink_status_);
      if (result != CURLE_OK) return Failure(result);
      ReadResponse();
      const char* next = nullptr;
      curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &next);
      if (next == nullptr || (sink_ == nullptr && !response_.Header("x-linked-etag").empty())) {
        return std::move(response_);
      }
      url = next;
    }
    return absl::FailedPreconditionError(
        absl::StrCat("the hub redirects more than ", kMostRedirects, " times; check HF_ENDPOINT"));
  }

 private:
  template <typename T>
  void Set(CURLoption option, T value) {
    curl_easy_setopt(curl_.get(), option, value);
  }

  static size_t Write(char* data, size_t /*one*/, size_t size, void* transfer) {
    auto& self = *static_cast<Transfer*>(transfer);
    self.ReadResponse();
    if (self.sink_ == nullptr || self.response_.code / 100 != 2) return size;
    self.sink_status_ = (*self.sink_)(self.response_, {data, size});
    return self.sink_status_.ok() ? size : CURL_WRITEFUNC_ERROR;
  }

  void ReadResponse() {
    if (response_.code != 0) return;
    long code = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &code);
    response_.code = static_cast<int>(code);
    curl_header* header = nullptr;
    while ((header = curl_easy_nextheader(curl_.get(), CURLH_HEADER, -1, header)) != nullptr) {
      response_.headers[absl::AsciiStrToLower(header->name)] = header->value;
    }
  }

  absl::Status Failure(CURLcode result) const {
    const std::string cause = error_[0] != '\0' ? error_.data() : curl_easy_strerror(result);
    if (result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE) {
      return absl::FailedPreconditionError(
          cause + "; set SSL_CERT_FILE to a bundle with the authority of the hub or the proxy");
    }
    if (result == CURLE_UNSUPPORTED_PROTOCOL || result == CURLE_URL_MALFORMAT) {
      return absl::FailedPreconditionError(cause + "; check HF_ENDPOINT");
    }
    return absl::UnavailableError(cause);
  }

  const Settings& settings_;
  const BodySink* const sink_;
  std::array<char, CURL_ERROR_SIZE> error_{};
  Response response_;
  absl::Status sink_status_;
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl_{curl_easy_init(),
                                                                  curl_easy_cleanup};
};

}  // namespace

std::string_view Response::Header(std::string_view name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string_view() : found->second;
}

std::optional<int64_t> Response::Number(std::string_view header) const {
  int64_t number = 0;
  if (!absl::SimpleAtoi(Header(header), &number) || number < 0) return std::nullopt;
  return number;
}

absl::Status Response::Status() const {
  if (code < 400) return absl::OkStatus();
  std::string message = absl::StrCat("the hub answered ", code);
  for (const std::string_view detail : {Header("x-error-code"), Header("x-error-message")}) {
    if (!detail.empty()) absl::StrAppend(&message, " ", Quoted(detail));
  }
  // The hub answers 401 for a repository that does not exist, so as not to reveal private ones.
  if (code == 401 || code == 403) {
    return absl::PermissionDeniedError(
        message + "; check the name, and set HF_TOKEN if the repository is private or gated");
  }
  if (code == 404) return absl::NotFoundError(message + "; check the name and the revision");
  const bool passing = code == 408 || code == 429 || code >= 500;
  if (!passing) return absl::UnknownError(message);
  absl::Status status = absl::UnavailableError(message);
  status.SetPayload(kRetryAfter, absl::Cord(Header("retry-after")));
  return status;
}

absl::StatusOr<Response> Head(const Settings& settings, const std::string& path) {
  return Transfer(settings, 0, nullptr).Run(path);
}

absl::StatusOr<Response> Get(const Settings& settings, const std::string& path, int64_t offset,
                             const BodySink& sink) {
  return Transfer(settings, offset, &sink).Run(path);
}

std::string Escape(std::string_view text, std::string_view keep) {
  std::string escaped;
  for (const char c : text) {
    if (absl::ascii_isalnum(c) || absl::StrContains("-._~", c) || absl::StrContains(keep, c)) {
      escaped += c;
    } else {
      absl::StrAppendFormat(&escaped, "%%%02X", static_cast<unsigned char>(c));
    }
  }
  return escaped;
}

absl::Status Retry(absl::FunctionRef<absl::Status()> attempt) {
  constexpr std::array kPausesMs = {100, 500, 2000};
  size_t pauses = 0;
  absl::Duration patience = kMostPatience;
  while (true) {
    absl::Status status = attempt();
    if (!absl::IsUnavailable(status)) return status;
    const std::optional<absl::Duration> asked = PauseAskedBy(status);
    if (!asked || *asked <= absl::ZeroDuration()) {
      if (pauses == kPausesMs.size()) return status;
      absl::SleepFor(absl::Milliseconds(kPausesMs[pauses++]));
      continue;
    }
    const absl::Duration pause = absl::Ceil(*asked, absl::Seconds(1));
    const std::string text =
        absl::StrCat(status.message(), ", and asks for a pause of ", absl::FormatDuration(pause));
    if (pause > patience) return absl::UnavailableError(text + "; try again after that");
    LOG(WARNING) << "Waiting, since " << text;
    absl::SleepFor(pause);
    patience -= pause;
  }
}

}  // namespace vaestream::hub
