#include <cstdlib>
#include <filesystem>
#include <thread>

#include "decoder/checkpoint/hub/repository.h"
#include "decoder/checkpoint/hub/test_util/mock_hub.h"

namespace vaestream::hub {
namespace {

namespace fs = std::filesystem;
using ::absl::StatusCode;
using ::absl_testing::IsOk;
using test_util::Fails;
using test_util::Names;
using test_util::ReadFile;
using test_util::WriteFile;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::IsEmpty;
using ::testing::Optional;

constexpr char kWeights[] = "0123456789";
// From sha256sum of the weights, and from git hash-object of "{}".
constexpr char kWeightsEtag[] = "84d89877f0d4041efb6bf91a16f0248f2fd573e6af05c19f96bedb9f882f7882";
constexpr char kConfigEtag[] = "9e26dfeeb6e641a33dae4961196235bdb965b21b";

TEST(ReferenceTest, HasARepositoryARevisionAndAPath) {
  EXPECT_THAT(Reference::Parse("a/b.1"), Optional(FieldsAre("a/b.1", "main", "")));
  EXPECT_THAT(Reference::Parse("hf:a/b@refs/pr/1:c/d@e.pth"),
              Optional(FieldsAre("a/b", "refs/pr/1", "c/d@e.pth")));
  for (const char* text : {"a", "/a", "a/", "./a", "../a", "a/b/c", "a/b--c", "a b/c", "a/b@",
                           "a/b@../c", "a/b:/c", "a/b:c/../../d", "synthetic:a/b"}) {
    EXPECT_FALSE(Reference::Parse(text).has_value()) << text;
  }
}

class HubTest : public testing::Test {
 protected:
  HubTest() { hub_.files = {{"vae/config.json", "{}"}, {"vae/w.bin", kWeights}}; }

  // As a new process would.
  static absl::StatusOr<std::string> Fetch(const std::string& file = "vae/w.bin",
                                           const std::string& source = "org/name") {
    Repository repository(Reference::Parse(source).value(), Settings::FromEnvironment());
    const absl::StatusOr<std::string> path = repository.Fetch(file);
    if (!path.ok()) return path.status();
    repository.RememberRevision();
    return ReadFile(*path);
  }

  void OnStorage(const std::function<void(MockReply&)>& change) {
    hub_.tamper = [=](const MockRequest& request, MockReply& reply) {
      if (request.to_storage) change(reply);
    };
  }

  // Where each download since the last call started.
  std::vector<size_t> Offsets() {
    std::vector<size_t> offsets;
    for (const MockRequest& request : hub_.TakeRequests()) {
      if (request.to_storage) offsets.push_back(request.offset);
    }
    return offsets;
  }

  void LeaveIncomplete(std::string_view bytes) const {
    fs::remove_all(hub_.cached);
    fs::create_directories(hub_.cached / "blobs");
    WriteFile(hub_.cached / "blobs" / absl::StrCat(kWeightsEtag, ".incomplete"), bytes);
  }

  MockHub hub_;
};

TEST_F(HubTest, SettingsFallBackAsThoseOfHuggingfaceHubDo) {
  const auto cache_with = [](const char* name, const char* value) {
    setenv(name, value, 1);
    return Settings::FromEnvironment().cache;
  };
  unsetenv("HF_HOME");
  unsetenv("XDG_CACHE_HOME");
  EXPECT_EQ(cache_with("HOME", "/h"), "/h/.cache/huggingface/hub");
  EXPECT_EQ(cache_with("XDG_CACHE_HOME", "/x"), "/x/huggingface/hub");
  EXPECT_EQ(cache_with("HF_HOME", "~/f"), "/h/f/hub");
  EXPECT_EQ(cache_with("HF_HUB_CACHE", "/c"), "/c");
}

TEST_F(HubTest, WritesTheStandardCacheAndFetchesNothingTwice) {
  EXPECT_EQ(Fetch("vae/config.json").value(), "{}");
  EXPECT_EQ(Fetch().value(), kWeights);
  EXPECT_THAT(Names(hub_.cached / "blobs"), ElementsAre(kWeightsEtag, kConfigEtag));
  EXPECT_EQ(fs::read_symlink(hub_.cached / "snapshots" / hub_.commit / "vae/w.bin"),
            fs::path("../../../blobs") / kWeightsEtag);
  EXPECT_EQ(ReadFile(hub_.cached / "refs/main"), hub_.commit);
  EXPECT_THAT(Offsets(), ElementsAre(0));

  EXPECT_EQ(Fetch("vae/w.bin", "org/name@" + hub_.commit).value(), kWeights);
  EXPECT_THAT(hub_.TakeRequests(), IsEmpty());
  hub_.commit = std::string(40, 'b');  // A commit that changes other files.
  EXPECT_EQ(Fetch("vae/w.bin", "org/name@refs/pr/1").value(), kWeights);
  EXPECT_EQ(ReadFile(hub_.cached / "refs/refs/pr/1"), hub_.commit);
  EXPECT_THAT(Offsets(), IsEmpty());
}

TEST_F(HubTest, TheTokenGoesToTheHubAlone) {
  WriteFile(hub_.home / "token", "from-file\n");
  for (const std::string token : {"from-file", "from-setting"}) {
    fs::remove_all(hub_.cached);
    ASSERT_THAT(Fetch(), IsOk());
    const std::vector<MockRequest> requests = hub_.TakeRequests();
    ASSERT_TRUE(requests.back().to_storage);
    for (const MockRequest& request : requests) {
      EXPECT_EQ(request.authorization, request.to_storage ? "" : "Bearer " + token);
    }
    setenv("HF_TOKEN", "from-setting", 1);
  }
}

TEST_F(HubTest, ResumesACutOrStalledTransfer) {
  OnStorage([](MockReply& reply) { reply.cut_after = 2; });
  EXPECT_EQ(Fetch().value(), kWeights);
  EXPECT_THAT(Offsets(), ElementsAre(0, 2, 4, 6, 8));

  LeaveIncomplete("");
  setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1", 1);
  OnStorage([first = std::make_shared<bool>(true)](MockReply& reply) {
    reply.stall = std::exchange(*first, false);
    if (reply.stall) reply.cut_after = 0;
  });
  EXPECT_EQ(Fetch().value(), kWeights);
  EXPECT_THAT(Offsets(), ElementsAre(0, 0));
}

TEST_F(HubTest, ResumesWhatAnEarlierRunLeftUnlessItIsWrong) {
  for (const auto& [left, offsets] : {std::pair<std::string, std::vector<size_t>>("0123", {4}),
                                      {"0x23", {4, 0}},
                                      {kWeights, {}},
                                      {"0123456789ab", {0}}}) {
    LeaveIncomplete(left);
    EXPECT_EQ(Fetch().value(), kWeights) << left;
    EXPECT_EQ(Offsets(), offsets) << left;
  }
  LeaveIncomplete("0123");
  OnStorage([](MockReply& reply) { reply = {.body = kWeights}; });  // It ignores ranges.
  EXPECT_EQ(Fetch().value(), kWeights);
  EXPECT_THAT(Offsets(), ElementsAre(4));
}

TEST_F(HubTest, WrongBytesNeverEnterTheCache) {
  hub_.tamper = [](const MockRequest&, MockReply& reply) {
    if (!reply.body.empty()) reply.body[0] ^= 1;
  };
  EXPECT_THAT(Fetch(), Fails(StatusCode::kDataLoss, "org/name:vae/w.bin", kWeightsEtag));
  EXPECT_THAT(Fetch("vae/config.json"), Fails(StatusCode::kDataLoss, kConfigEtag));
  OnStorage([](MockReply& reply) { reply.body += "x"; });
  EXPECT_THAT(Fetch(), Fails(StatusCode::kDataLoss, "more than the 10 bytes"));
  EXPECT_THAT(Names(hub_.cached / "blobs"), testing::Each(testing::EndsWith(".incomplete")));
}

TEST_F(HubTest, RefusalsSayWhatToCheck) {
  EXPECT_THAT(Fetch("a", "org/other"), Fails(StatusCode::kPermissionDenied, "401", "HF_TOKEN"));
  EXPECT_THAT(Fetch("a", "org/name@v9"), Fails(StatusCode::kNotFound, "RevisionNotFound"));
  EXPECT_THAT(Fetch("a"), Fails(StatusCode::kNotFound, "org/name has no file a"));
  for (const char* header : {"X-Linked-Etag", "X-Repo-Commit"}) {
    hub_.tamper = [=](const MockRequest&, MockReply& reply) { reply.headers[header] = "../../x"; };
    EXPECT_THAT(Fetch(), Fails(StatusCode::kFailedPrecondition, "../../x", "HF_ENDPOINT"));
  }
  hub_.tamper = [](const MockRequest& request, MockReply& reply) {
    reply = {302, {{"Location", request.path}}};
  };
  EXPECT_THAT(Fetch(), Fails(StatusCode::kFailedPrecondition, "redirects more than"));
}

TEST_F(HubTest, TheCacheServesOfflineOrWhenTheHubFails) {
  setenv("HF_HUB_OFFLINE", "1", 1);
  EXPECT_THAT(Fetch(), Fails(StatusCode::kFailedPrecondition, "lacks", "HF_HUB_OFFLINE"));
  EXPECT_THAT(hub_.TakeRequests(), IsEmpty());
  setenv("HF_HUB_OFFLINE", "0", 1);
  ASSERT_THAT(Fetch(), IsOk());

  // An update that fails leaves the earlier commit in use.
  hub_.commit = std::string(40, 'b');
  hub_.files["vae/w.bin"] = "newer";
  OnStorage([](MockReply& reply) { reply = {403}; });
  EXPECT_THAT(Fetch(), Fails(StatusCode::kPermissionDenied, "403"));
  hub_.tamper = [](const MockRequest&, MockReply& reply) { reply = {503}; };
  EXPECT_EQ(Fetch().value(), kWeights);
  EXPECT_THAT(Fetch("vae/config.json"), Fails(StatusCode::kUnavailable, "lacks", "503"));

  hub_.TakeRequests();
  setenv("HF_HUB_OFFLINE", "True", 1);
  EXPECT_EQ(Fetch().value(), kWeights);
  EXPECT_THAT(hub_.TakeRequests(), IsEmpty());
}

TEST_F(HubTest, WaitsAsLongAsTheHubAsks) {
  // Longer than all the pauses that it would make by itself.
  const absl::Time open_at = absl::Now() + absl::Seconds(3);
  OnStorage([&](MockReply& reply) {
    if (absl::Now() < open_at) reply = {429, {{"Retry-After", "3"}}};
  });
  EXPECT_EQ(Fetch().value(), kWeights);
  EXPECT_LE(Offsets().size(), 2);

  LeaveIncomplete("");
  for (const std::string pause : {"3600", "Fri, 01 Jan 2100 00:00:00 GMT"}) {
    OnStorage([&](MockReply& reply) { reply = {429, {{"Retry-After", pause}}}; });
    EXPECT_THAT(Fetch(), Fails(StatusCode::kUnavailable, "429", "asks for a pause of"));
    EXPECT_THAT(Offsets(), ElementsAre(0));
  }
}

// Download takes no lock, so this is what happens where flock does nothing.
TEST_F(HubTest, DownloadsThatNoLockKeepsApartAllSucceed) {
  OnStorage([](MockReply& reply) { reply.cut_after = 4; });  // The pauses let the others arrive.
  const fs::path target = test_util::NewFolder() / "blob";
  WriteFile(target.native() + ".1.incomplete", "01");  // As a killed process leaves it.
  const RemoteFile file = {"w.bin", "/org/name/resolve/main/vae/w.bin", kWeightsEtag, 10};
  std::vector<std::jthread> replicas;
  for (int i = 0; i < 4; ++i) {
    replicas.emplace_back(
        [&] { EXPECT_THAT(Download(Settings::FromEnvironment(), file, target), IsOk()); });
  }
  replicas.clear();
  EXPECT_EQ(ReadFile(target), kWeights);
  EXPECT_THAT(Names(target.parent_path()), ElementsAre("blob"));
  EXPECT_GE(Offsets().front(), 2);
}

TEST_F(HubTest, ReplicasThatShareACacheDownloadOnce) {
  OnStorage([](MockReply& reply) { reply.cut_after = 5; });  // The pause lets the others arrive.
  std::vector<std::jthread> replicas;
  for (int i = 0; i < 4; ++i) replicas.emplace_back([] { EXPECT_EQ(Fetch().value(), kWeights); });
  replicas.clear();
  EXPECT_THAT(Offsets(), ElementsAre(0, 5));
}

}  // namespace
}  // namespace vaestream::hub
