// The protocol's order of messages and its ways of ending, on a real service but with no socket.
#include "server/protocol/conversation.h"

#include <atomic>
#include <fstream>
#include <functional>
#include <string>
#include <vector>

#include "absl/time/clock.h"
#include "decoder/families/wan/synthetic.h"
#include "decoder/runtime/test_util.h"

namespace vaestream {
namespace {

using absl::StatusCode;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Optional;

constexpr int kChannels = 16;

// For latents of one cell.
v1::DecodeRequest Open() {
  v1::DecodeRequest request;
  v1::Open& open = *request.mutable_open();
  open.set_channels(kChannels);
  open.set_height(1);
  open.set_width(1);
  open.set_space(v1::LATENT_SPACE_RAW);
  return request;
}

v1::DecodeRequest Chunk(int first, int latents) {
  v1::DecodeRequest request;
  v1::Chunk& chunk = *request.mutable_chunk();
  chunk.set_first_latent(first);
  chunk.set_latents(latents);
  chunk.set_dtype(v1::DATA_TYPE_FLOAT32);
  chunk.set_layout(v1::LAYOUT_TCHW);
  chunk.mutable_data()->resize(sizeof(float) * latents * kChannels);
  return request;
}

v1::DecodeRequest Reset() {
  v1::DecodeRequest request;
  request.mutable_reset();
  return request;
}

std::string Summary(const v1::DecodeResponse& response) {
  if (response.has_frame_part()) return absl::StrCat("frame ", response.frame_part().frame());
  if (response.has_chunk_done()) {
    const v1::ChunkDone& done = response.chunk_done();
    return absl::StrCat("done ", done.first_latent(), "+", done.latents());
  }
  if (response.has_opened()) return "opened";
  if (response.has_reset_done()) return "reset";
  return response.has_draining() ? "draining" : "unexpected";
}

// Polls for up to 20 s.
bool Eventually(const std::function<bool()>& holds) {
  const absl::Time deadline = absl::Now() + absl::Seconds(20);
  while (!holds()) {
    if (absl::Now() > deadline) return false;
    absl::SleepFor(absl::Milliseconds(1));
  }
  return true;
}

class ConversationTest : public testing::Test {
 protected:
  void Start(Service::Options options = {}, std::string_view authorization = "") {
    call_.reset();
    service_.reset();
    service_ = Must(Service::Create({{"tested", decoder_.get()}}, std::move(options)));
    call_.emplace(*service_, Caller{"a peer", std::string(authorization)},
                  [this] { changed_ = true; });
  }

  // Takes `most` responses, or all to the end. Like a transport, it asks again after a null only
  // when the conversation has announced a change.
  std::vector<std::string> Read(size_t most = SIZE_MAX) {
    std::vector<std::string> responses;
    while (responses.size() < most) {
      if (const v1::DecodeResponse* response = call_->Next()) {
        responses.push_back(Summary(*response));
      } else if (call_->end() || !Eventually([this] { return changed_.exchange(false); })) {
        break;
      }
    }
    return responses;
  }

  void StartAndOpen(Service::Options options = {}) {
    Start(std::move(options));
    call_->Receive(Open());
    EXPECT_THAT(Read(1), ElementsAre("opened"));
  }

  size_t allocated_bytes() const { return decoder_->backend().device().allocated_bytes(); }
  bool SessionIsFreed() const {
    return Eventually([this] { return allocated_bytes() == weights_bytes_; });
  }

  const std::unique_ptr<Decoder> decoder_ = MakeDecoder(wan::SyntheticWan21(4));
  const size_t weights_bytes_ = WeightsBytes(*decoder_, {{1, 1}});
  std::atomic<bool> changed_ = false;
  std::unique_ptr<Service> service_;
  std::optional<Conversation> call_;
};

TEST_F(ConversationTest, AcknowledgementsFollowTheirFramesAndAResetStartsAgainFromZero) {
  StartAndOpen();
  for (const auto& request : {Chunk(0, 1), Chunk(1, 1), Reset(), Chunk(0, 1)}) {
    call_->Receive(request);
  }
  call_->HalfClose();
  EXPECT_FALSE(call_->wants_input());
  EXPECT_THAT(Read(), ElementsAre("frame 0", "done 0+1", "frame 1", "frame 2", "frame 3", "frame 4",
                                  "done 1+1", "reset", "frame 0", "done 0+1"));
  EXPECT_THAT(call_->end(), Optional(IsOk()));
  EXPECT_TRUE(SessionIsFreed());
}

TEST_F(ConversationTest, LatentsThatOnlyRebuildStateAreAcknowledgedWithoutFrames) {
  Start();
  v1::DecodeRequest open = Open();
  open.mutable_open()->set_first_wanted_latent(2);
  for (const auto& request : {open, Chunk(0, 2), Chunk(2, 1)}) call_->Receive(request);
  call_->HalfClose();
  EXPECT_THAT(Read(), ElementsAre("opened", "done 0+2", "frame 5", "frame 6", "frame 7", "frame 8",
                                  "done 2+1"));
}

TEST_F(ConversationTest, ARefusalSendsNoResponse) {
  const std::pair<std::function<void()>, testing::Matcher<absl::Status>> cases[] = {
      {[&] { call_->Receive(Chunk(0, 1)); }, Invalid("must begin with Open")},
      {[&] { call_->ReceiveMalformed(); }, Invalid("not a DecodeRequest")},
      {[&] { call_->HalfClose(); }, Invalid("ended before Open")},
      {[&] { call_->ExpireIfUnopened(); }, Fails(StatusCode::kDeadlineExceeded, "no Open for 10m")},
      {[&] { call_->Receive(Open()); }, Fails(StatusCode::kResourceExhausted, "the limit is 0")}};
  for (const auto& [act, status] : cases) {
    Start({.limits = {.sessions = 0}});
    EXPECT_TRUE(call_->wants_input());
    act();
    EXPECT_FALSE(call_->wants_input());
    EXPECT_THAT(Read(), IsEmpty());
    EXPECT_THAT(call_->end(), Optional(status));
  }
}

TEST_F(ConversationTest, NothingIsTakenFromAClientWithoutTheToken) {
  const std::string token_file = testing::TempDir() + "token";
  std::ofstream(token_file) << "sesame";
  Start({.security = {.token = token_file}}, "Bearer barley");
  EXPECT_FALSE(call_->authorized());
  EXPECT_FALSE(call_->wants_input());
  call_->Receive(Open());
  EXPECT_THAT(Read(), IsEmpty());
  EXPECT_THAT(call_->end(), Optional(Fails(StatusCode::kUnauthenticated)));

  Start({.security = {.token = token_file}}, "Bearer sesame");
  call_->Receive(Open());
  EXPECT_THAT(Read(1), ElementsAre("opened"));
}

TEST_F(ConversationTest, ABadRequestEndsItAfterTheEarlierFrames) {
  const std::pair<v1::DecodeRequest, std::string> cases[] = {
      {Chunk(5, 1), "latent 1 is next"}, {Open(), "only once"}, {{}, "the request is empty"}};
  for (const auto& [bad, cause] : cases) {
    StartAndOpen();
    for (const auto& request : {Chunk(0, 1), bad, Chunk(1, 1)}) call_->Receive(request);
    call_->HalfClose();
    EXPECT_THAT(Read(), ElementsAre("frame 0", "done 0+1"));
    EXPECT_THAT(call_->end(), Optional(Invalid(cause)));
  }
}

TEST_F(ConversationTest, InputIsHeldBackUntilTheClientReads) {
  StartAndOpen();
  call_->ExpireIfUnopened();
  EXPECT_TRUE(call_->wants_input());
  call_->Receive(Chunk(0, 20));
  EXPECT_THAT(Read(1), ElementsAre("frame 0"));
  EXPECT_FALSE(call_->wants_input());
  EXPECT_EQ(Read(77).back(), "done 0+20");
  EXPECT_TRUE(call_->wants_input());
}

TEST_F(ConversationTest, DrainingIsAnnouncedOnceAndAcceptedChunksAreFinished) {
  StartAndOpen();
  call_->Receive(Chunk(0, 1));
  service_->scheduler().Drain();
  EXPECT_FALSE(call_->wants_input());
  EXPECT_THAT(Read(), ElementsAre("draining", "frame 0", "done 0+1"));
  EXPECT_THAT(call_->end(), Optional(Fails(StatusCode::kUnavailable)));
}

TEST_F(ConversationTest, DrainingIsNotLostBehindASlowWrite) {
  StartAndOpen();
  service_->scheduler().Drain();
  call_->Poll();
  EXPECT_THAT(Read(), ElementsAre("draining"));
}

TEST_F(ConversationTest, CancellingFreesTheSessionAndDropsItsFrames) {
  StartAndOpen();
  call_->Receive(Chunk(0, 5));
  EXPECT_THAT(Read(2), ElementsAre("frame 0", "frame 1"));
  call_->Cancel();
  EXPECT_TRUE(SessionIsFreed());
  EXPECT_THAT(Read(), IsEmpty());
  EXPECT_THAT(call_->end(), Optional(Fails(StatusCode::kCancelled)));
}

TEST_F(ConversationTest, AnExpiredSessionIsFreedThoughItsLastWriteNeverFinishes) {
  Start({.limits = {.idle_time = absl::Milliseconds(500)}});
  call_->Receive(Open());
  call_->Receive(Chunk(0, 5));
  EXPECT_THAT(Read(2), ElementsAre("opened", "frame 0"));
  EXPECT_TRUE(Eventually([&] {
    call_->Poll();
    return allocated_bytes() == weights_bytes_;
  }));
  EXPECT_THAT(Read(), IsEmpty());
  EXPECT_THAT(call_->end(), Optional(Fails(StatusCode::kDeadlineExceeded, "read nothing")));
}

}  // namespace
}  // namespace vaestream
