#include <algorithm>
#include <optional>
#include <set>
#include <system_error>

#include <fulmen/base/fixed_path.hpp>
#include <fulmen/base/os/atomic_file.hpp>
#include <fulmen/callbacks/model_checkpoint/folder.hpp>
#include <fulmen/callbacks/saving.hpp>
#include <fulmen/checkpoint/checkpoint_file.hpp>
#include <fulmen/checkpoint/latest_checkpoint.hpp>
#include <fulmen/tensor/differences.hpp>

namespace fulmen::detail {

struct FolderUse {
  std::filesystem::path folder;
  RunFolders::Use use;
};

/// One for each run, which all of its savers see.
struct SaversAgreement {
  std::vector<FolderUse> uses;
  std::set<std::string> savers;
  std::optional<bool> is_branch;
};

namespace {

struct SignedFile {
  CheckpointLabel label;
  FileSignature signature;
};

/// Whether the run went on beyond the checkpoint `origin`. A restart from the newest file of its kind carries the run
/// on, though savers of other kinds may have later files.
bool got_further(const RunContext& run, const std::filesystem::path& origin,
                 const std::vector<std::filesystem::path>& folders) {
  std::vector<SignedFile> files;
  for (const auto& folder : folders) {
    for (const auto& path : checkpoints_in(folder)) {
      const auto label = CheckpointLabel::try_read(path);
      const auto signature =
          label && label->run.name == run.id() ? FileSignature::from(label->author, path) : std::nullopt;
      if (signature) files.push_back({*label, *signature});
    }
  }
  const State author = peek(origin, "written_by");
  const auto signature = FileSignature::from(author, origin);
  const auto is_beside = [&](const SignedFile& file) { return file.label.path.parent_path() == origin.parent_path(); };
  const bool restarts_here = std::ranges::any_of(
      files, [&](const SignedFile& file) { return file.signature.is_for_restarts && is_beside(file); });
  return std::ranges::any_of(files, [&](const SignedFile& file) {
    const bool is_by_its_saver = author.contains("id") && same_leaf(author.at("id"), file.signature.id);
    const bool is_by_a_stranger = !run.shared<SaversAgreement>().savers.contains(file.signature.id);
    const bool is_a_better_start = file.signature.is_for_restarts && !(signature && signature->is_for_restarts) &&
                                   (is_beside(file) || !restarts_here);
    return file.label.step > run.global_step() && (is_by_its_saver || is_by_a_stranger || is_a_better_start) &&
           !fault_of(file.label.path);
  });
}

}  // namespace

State SavingRun::from_rank_zero(c10::function_ref<State()> decide) const {
  const State decision = context_.is_global_zero() ? decide() : State{};
  return context_.world_size() == 1 ? decision : ranks_.broadcast(decision);
}

void RunFolders::declare(const RunContext& run, const std::filesystem::path& folder, Use use) {
  auto& uses = run.shared<SaversAgreement>().uses;
  const auto known = std::ranges::find(uses, folder, &FolderUse::folder);
  if (known == uses.end()) {
    uses.push_back({folder, use});
  } else {
    known->use = std::max(known->use, use);
  }
}

std::filesystem::path RunFolders::main(const RunContext& run) {
  const auto& uses = run.shared<SaversAgreement>().uses;
  return uses.empty() ? "checkpoints" : std::ranges::max_element(uses, {}, &FolderUse::use)->folder;
}

void RunFolders::declare_saver(const RunContext& run, const std::string& id) {
  run.shared<SaversAgreement>().savers.insert(id);
}

bool RunFolders::is_branch(const RunContext& run) { return run.shared<SaversAgreement>().is_branch.value_or(false); }

void RunFolders::enter(const SavingRun& run, const std::filesystem::path& file) {
  if (run->is_global_zero()) {
    require_writable(file);
    declare(*run, FixedPath{file.parent_path()}.full(), Use::emergency);
    if (!run->shared<SaversAgreement>().is_branch) settle(*run);
  }
  if (run->world_size() == 1) return;
  std::optional<AtomicFile> probe;
  if (run->is_global_zero()) probe.emplace(file);
  const auto name = run.ranks().broadcast(probe ? probe->partial().filename().string() : "").as<std::string>();
  std::error_code unknown;
  const State::List sees = run.ranks().all_gather(exists(file.parent_path() / name, unknown));
  const auto blind = std::ranges::find(sees, false, &State::as<bool>);
  if (blind == sees.end()) return;
  misconfigured(
      "[Trainer] rank {} does not see what rank 0 writes to '{}', so it could not resume from there. Save to a folder "
      "that all ranks share.",
      blind - sees.begin(), file.parent_path().string());
}

bool RunFolders::claim(const RunContext& run, const std::vector<std::filesystem::path>& folders) {
  claims_.clear();
  for (std::error_code ignored; const auto& folder : folders) {
    create_directories(folder, ignored);
    claims_.push_back(std::make_shared<FileLock>(FileLock::occupy(folder, "run " + run.id())));
  }
  return std::ranges::none_of(claims_, [](const auto& each) { return each->result() == FileLock::Result::busy; });
}

void RunFolders::settle(RunContext& run) {
  std::vector<std::filesystem::path> folders;
  for (const auto& [folder, use] : run.shared<SaversAgreement>().uses) folders.emplace_back(folder);
  const bool is_alive = !claim(run, folders);
  const auto& origin = run.run_options().ckpt_path;
  const bool branches = is_alive || (origin && got_further(run, FixedPath{*origin}.full(), folders));
  run.shared<SaversAgreement>().is_branch = branches;
  if (!branches) return;
  run.renew_id();
  claim(run, folders);
  warn(
      fmt::format("the run that wrote this checkpoint {}, so its files stay, and this one is a new run. To carry a "
                  "run on, resume from latest_checkpoint(dirpath).",
                  is_alive ? "is still going" : "got further"));
}

}  // namespace fulmen::detail
