// A hub and its storage on two loopback ports, for as long as the object lives.
#ifndef VAESTREAM_DECODER_CHECKPOINT_HUB_TEST_UTIL_MOCK_HUB_H_
#define VAESTREAM_DECODER_CHECKPOINT_HUB_TEST_UTIL_MOCK_HUB_H_

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "decoder/checkpoint/hasher.h"
#include "formats/test_util.h"

namespace vaestream::hub {

struct MockRequest {
  bool to_storage = false;
  std::string method;
  std::string path;
  std::string authorization;
  size_t offset = 0;  // From the Range header.
};

struct MockReply {
  int code = 200;
  std::map<std::string, std::string> headers;
  std::string body;
  size_t cut_after = std::string::npos;  // The connection closes after this much of the body.
  bool stall = false;                    // It stays open and silent instead.
};

// Answers one request a connection, one at a time.
class LoopbackServer {
 public:
  explicit LoopbackServer(std::function<MockReply(MockRequest)> answer)
      : answer_(std::move(answer)) {
    sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(address);
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    CHECK(bind(socket_, generic, size) == 0 && listen(socket_, 16) == 0 &&
          getsockname(socket_, generic, &size) == 0);
    url_ = absl::StrCat("http://127.0.0.1:", ntohs(address.sin_port));
    thread_ = std::thread([this] {
      for (int fd = 0; (fd = accept(socket_, nullptr, nullptr)) >= 0; close(fd)) Serve(fd);
    });
  }

  ~LoopbackServer() {
    shutdown(socket_, SHUT_RDWR);
    thread_.join();
    close(socket_);
  }

  const std::string& url() const { return url_; }

 private:
  void Serve(int fd) const {
    std::string text;
    char c = 0;
    while (!text.ends_with("\r\n\r\n") && read(fd, &c, 1) == 1) text += c;
    const auto after = [&](std::string_view start, char end) {
      const size_t at = text.find(start) + start.size();
      return absl::StrContains(text, start) ? text.substr(at, text.find(end, at) - at) : "";
    };
    const MockRequest request = {.method = after("", ' '),
                                 .path = after(" ", ' '),
                                 .authorization = after("Authorization: ", '\r'),
                                 .offset = std::stoul("0" + after("Range: bytes=", '-'))};
    const MockReply reply = answer_(request);
    text = absl::StrCat("HTTP/1.1 ", reply.code,
                        " -\r\nConnection: close\r\nContent-Length: ", reply.body.size(), "\r\n");
    for (const auto& [name, value] : reply.headers)
      absl::StrAppend(&text, name, ": ", value, "\r\n");
    absl::StrAppend(&text, "\r\n",
                    request.method == "HEAD" ? "" : reply.body.substr(0, reply.cut_after));
    send(fd, text.data(), text.size(), MSG_NOSIGNAL);
    if (reply.stall) CHECK_LE(read(fd, &c, 1), 0);
  }

  const std::function<MockReply(MockRequest)> answer_;
  const int socket_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  std::string url_;
  std::thread thread_;
};

// Has one repository, "org/name". Like the real hub it serves a .json file itself, after a relative
// redirect, and sends a request for any other to its storage. Points this process's HF_* settings
// at itself and at an empty cache.
class MockHub {
 public:
  MockHub() {
    setenv("HF_ENDPOINT", hub_.url().c_str(), 1);
    setenv("HF_HOME", home.c_str(), 1);
    setenv("no_proxy", "*", 1);
    for (const char* name : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN",
                             "HF_TOKEN_PATH", "HF_HUB_DOWNLOAD_TIMEOUT"}) {
      unsetenv(name);
    }
  }

  // The requests since the last call.
  std::vector<MockRequest> TakeRequests() {
    const std::lock_guard lock(mutex_);
    return std::exchange(requests_, {});
  }

  // Change these only between requests.
  std::string commit = std::string(40, 'a');
  std::map<std::string, std::string> files;
  std::function<void(const MockRequest&, MockReply&)> tamper;

  const std::filesystem::path home = test_util::NewFolder();
  const std::filesystem::path cached = home / "hub/models--org--name";

 private:
  MockReply Answer(MockRequest request, bool to_storage) {
    const std::lock_guard lock(mutex_);
    request.to_storage = to_storage;
    requests_.push_back(request);
    MockReply reply = to_storage || request.path.starts_with("/small/") ? Content(request)
                                                                        : Resolve(request.path);
    if (tamper) tamper(request, reply);
    return reply;
  }

  MockReply Resolve(const std::string& path) const {
    if (!path.starts_with("/org/name/resolve/")) return {401, {{"X-Error-Code", "RepoNotFound"}}};
    const std::vector<std::string> parts = absl::StrSplit(path, absl::MaxSplits('/', 5));
    const std::string& revision = parts.at(4);
    const std::string& name = parts.at(5);
    if (revision != "main" && revision != "refs%2Fpr%2F1" && revision != commit) {
      return {404, {{"X-Error-Code", "RevisionNotFound"}}};
    }
    if (!files.contains(name)) {
      return {404, {{"X-Error-Code", "EntryNotFound"}, {"X-Repo-Commit", commit}}};
    }
    if (name.ends_with(".json")) return {307, {{"Location", "/small/" + name}}};
    return {302,
            {{"Location", storage_.url() + "/large/" + name},
             {"X-Repo-Commit", commit},
             {"X-Linked-Etag", Etag(EVP_sha256(), files.at(name))},
             {"X-Linked-Size", absl::StrCat(files.at(name).size())}}};
  }

  MockReply Content(const MockRequest& request) const {
    const std::string& bytes = files.at(request.path.substr(request.path.find('/', 1) + 1));
    if (request.offset >= bytes.size()) return {416};
    const std::string git_blob = absl::StrCat("blob ", bytes.size()) + '\0' + bytes;
    return {request.offset > 0 ? 206 : 200,
            {{"X-Repo-Commit", commit}, {"ETag", "W/" + Etag(EVP_sha1(), git_blob)}},
            bytes.substr(request.offset)};
  }

  static std::string Etag(const EVP_MD* algorithm, const std::string& bytes) {
    Hasher hasher(algorithm);
    hasher.Add(bytes.data(), bytes.size());
    return '"' + std::move(hasher).Hex() + '"';
  }

  std::mutex mutex_;
  std::vector<MockRequest> requests_;
  LoopbackServer storage_{[this](MockRequest request) { return Answer(std::move(request), true); }};
  LoopbackServer hub_{[this](MockRequest request) { return Answer(std::move(request), false); }};
};

}  // namespace vaestream::hub

#endif  // VAESTREAM_DECODER_CHECKPOINT_HUB_TEST_UTIL_MOCK_HUB_H_
