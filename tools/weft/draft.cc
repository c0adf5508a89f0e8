#include "tools/weft/draft.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <future>

#include "base/log.h"
#include "base/status.h"
#include "base/task_queue.h"
#include "worker/draft/draft_model.h"

namespace weft {
namespace {

// Sizes of one family often differ in their padding and in a few added tokens.
absl::Status CheckSameTokens(const gguf::ModelFile& draft, const gguf::ModelFile& served) {
  constexpr std::string_view kKey = "tokenizer.ggml.tokens";
  WEFT_ASSIGN_OR_RETURN(const auto ours, draft.metadata().Strings(kKey));
  WEFT_ASSIGN_OR_RETURN(const auto theirs, served.metadata().Strings(kKey));
  size_t same = 0;
  for (size_t id = 0; id < std::min(ours.size(), theirs.size()); ++id)
    same += ours[id] == theirs[id];
  if (100 * same >= 99 * theirs.size()) return absl::OkStatus();
  return InvalidArgument(
      "only {} of the {} tokens of {} are the same in it; take a smaller model "
      "of the same family",
      same, theirs.size(), served.path());
}

class DraftThread final : public DraftSource {
 public:
  ~DraftThread() override {
    is_stopping_ = true;
    thread_.Post([this] { model_.reset(); });
  }

  absl::Status Load(std::unique_ptr<gguf::ModelFile> file, const DeviceOptions& device,
                    int64_t context) {
    std::packaged_task<absl::Status()> load([&]() -> absl::Status {
      WEFT_ASSIGN_OR_RETURN(model_, DraftModel::Load(std::move(file), device, kSequences, context));
      return absl::OkStatus();
    });
    std::future<absl::Status> loaded = load.get_future();
    thread_.Post([task = std::make_shared<decltype(load)>(std::move(load))] { (*task)(); });
    return loaded.get();
  }

  bool Ask(DraftQuestion question, std::function<void(DraftAnswer)> answer) override {
    if (is_catching_up_) return false;
    thread_.Post([this, question = std::move(question), answer = std::move(answer)] {
      Answer(question, answer);
    });
    return true;
  }

 private:
  struct Tenant {
    SequenceId sequence;
    uint64_t last_turn;
  };

  void Answer(const DraftQuestion& question, const std::function<void(DraftAnswer)>& answer) {
    if (!model_ || !model_->CanContinue(question.setup, question.tokens, question.count)) {
      return answer({.gives_up = true});
    }
    const int slot = SlotOf(question.sequence);
    if (std::ssize(question.tokens) - model_->Kept(slot, question.tokens) <=
        DraftModel::kStepTokens) {
      return answer(Continue(slot, question, std::ssize(question.tokens), question.count));
    }
    // No reply waits for that: it comes after the questions that have been taken already.
    is_catching_up_ = true;
    answer({});
    thread_.Post([this, slot, question] { CatchUp(slot, question); });
  }

  void CatchUp(int slot, const DraftQuestion& question) {
    const int64_t all = std::ssize(question.tokens);
    for (int64_t end = 0; end < all && model_ && !is_stopping_;) {
      end = std::min(all, model_->Kept(slot, question.tokens) + DraftModel::kStepTokens);
      Continue(slot, question, end, 1);
    }
    is_catching_up_ = false;
  }

  // After the question's first tokens.
  DraftAnswer Continue(int slot, const DraftQuestion& question, int64_t tokens, int count) {
    absl::StatusOr<DraftModel::Continuation> draft =
        model_->Continue(slot, question.setup, std::span(question.tokens).first(tokens), count);
    if (draft.ok()) return {std::move(draft->tokens), draft->seconds_per_token};
    LogWarning("going on without the draft model: {}", Message(draft.status()));
    model_.reset();
    return {.gives_up = true};
  }

  // Its own, or else the one that has gone unused the longest.
  int SlotOf(SequenceId sequence) {
    Tenant* slot = std::ranges::find(tenants_, sequence, &Tenant::sequence);
    if (slot == tenants_.end()) slot = std::ranges::min_element(tenants_, {}, &Tenant::last_turn);
    *slot = {sequence, ++turns_};
    return static_cast<int>(slot - tenants_.begin());
  }

  std::unique_ptr<DraftModel> model_;
  std::array<Tenant, kSequences> tenants_ = {};
  uint64_t turns_ = 0;
  std::atomic<bool> is_catching_up_ = false;
  std::atomic<bool> is_stopping_ = false;
  TaskQueue thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<DraftSource>> LoadDraftSource(const std::string& path,
                                                             const std::string& served_path,
                                                             const DeviceOptions& device,
                                                             int64_t context) {
  WEFT_ASSIGN_OR_RETURN(const auto served, gguf::ModelFile::Open(served_path));
  WEFT_ASSIGN_OR_RETURN(std::unique_ptr<gguf::ModelFile> file, gguf::ModelFile::Open(path));
  const std::string label = "the draft model " + path;
  WEFT_RETURN_IF_ERROR(Annotate(CheckSameTokens(*file, *served), label));
  auto source = std::make_unique<DraftThread>();
  WEFT_RETURN_IF_ERROR(Annotate(source->Load(std::move(file), device, context), label));
  return source;
}

}  // namespace weft
