#include <algorithm>
#include <functional>
#include <map>
#include <system_error>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/os/input_file.hpp>
#include <fulmen/checkpoint/checkpoint_reader.hpp>
#include <fulmen/checkpoint/latest_checkpoint.hpp>
#include <fulmen/checkpoint/migration.hpp>
#include <fulmen/checkpoint/spoiled_weights.hpp>
#include <fulmen/formats/torch/torch_reader.hpp>

namespace fulmen::detail {

namespace {

/// Throws unless the files, sorted with the furthest first, are of one run. Unnamed files that a run went on from go.
void keep_only_run(const std::filesystem::path& folder, std::vector<CheckpointLabel>& files) {
  if (std::ranges::any_of(files, [](const CheckpointLabel& file) { return file.run.follows_unnamed; }))
    std::erase_if(files, [](const CheckpointLabel& file) { return file.run.name.empty(); });
  std::map<std::string, std::string> runs;
  for (const CheckpointLabel& file : files)
    runs.try_emplace(file.run.name, fmt::format("{} (step {})", file.path.filename().string(), file.step));
  if (runs.size() < 2) return;
  std::vector<std::string> newest;
  newest.reserve(runs.size());
  for (const auto& [name, file] : runs) newest.push_back(file);
  throw IoError{folder,
                fmt::format("it holds the checkpoints of {} runs, whose newest are {}. Pass the one that you mean "
                            "as ckpt_path, or give each run a folder of its own",
                            runs.size(), fmt::join(newest, ", "))};
}

}  // namespace

CheckpointLabel CheckpointLabel::read(const std::filesystem::path& path) try {
  const InputFile file{path};
  TorchReader reader{file};
  const auto entry = [&](const char* key) { return reader.read_lazily({key}); };
  const std::int64_t version = format_version_of(reader);
  if (version > checkpoint_format_version) return {.path = path, .version = version};
  const State step = entry("global_step");
  const State epoch = entry("epoch");
  if (step.is_none() || epoch.is_none()) file_failure("it has no global_step or no epoch");
  return {path,
          version,
          run_from(run_entry(entry)),
          step.as<std::int64_t>(),
          epoch.as<std::int64_t>(),
          last_write_time(path),
          entry("written_by")};
} catch (...) {
  rethrow_as_io_error(path);
}

std::optional<CheckpointLabel> CheckpointLabel::try_read(const std::filesystem::path& path) try {
  return read(path);
} catch (const IoError&) {
  return std::nullopt;
}

std::vector<std::filesystem::path> checkpoints_in(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> files;
  std::error_code error;
  for (std::filesystem::directory_iterator entry{folder, error}; entry != end(entry); entry.increment(error)) {
    if (entry->path().extension() == ".ckpt") files.push_back(entry->path());
  }
  if (error && error != std::errc::no_such_file_or_directory)
    throw IoError{folder, "cannot list the folder: " + error.message()};
  return files;
}

std::optional<std::string> fault_of(const std::filesystem::path& path) try {
  CheckpointReader reader;
  const State checkpoint = reader.open(path);
  for (const State& optimizer : saved_or<std::vector<State>>(checkpoint, "optimizer_states", {})) {
    const State* entries = optimizer.find("state");
    if (entries == nullptr || !entries->is<State::Dict>()) continue;
    for (const auto& [index, entry] : entries->dict()) static_cast<void>(reader.filled(entry));
  }
  const auto name = spoilage_of(checkpoint, reader.fetcher()).weight;
  if (!name) return std::nullopt;
  return IoError{path, "its weight '" + *name + "' is not finite"}.what();
} catch (const IoError& error) {
  return error.what();
} catch (const StateError& error) {
  return IoError{path, error.what()}.what();
}

}  // namespace fulmen::detail

namespace fulmen {

std::optional<std::filesystem::path> latest_checkpoint(const std::filesystem::path& folder) {
  std::vector<detail::CheckpointLabel> files;
  std::vector<std::string> faults;
  for (const std::filesystem::path& path : detail::checkpoints_in(folder)) {
    try {
      files.push_back(detail::CheckpointLabel::read(path));
    } catch (const IoError& fault) {
      if (std::error_code unknown; exists(symlink_status(path, unknown))) faults.emplace_back(fault.what());
      continue;
    }
    if (files.back().version > checkpoint_format_version)
      detail::CheckpointReader{}.open(path);  // throws "upgrade fulmen"
  }
  std::ranges::sort(files, std::greater{}, &detail::CheckpointLabel::progress);
  detail::keep_only_run(folder, files);
  for (const detail::CheckpointLabel& file : files) {
    if (auto fault = detail::fault_of(file.path)) {
      faults.push_back(*std::move(fault));
      continue;
    }
    for (const std::string& fault : faults) warn("[latest_checkpoint] passing over " + fault);
    return file.path;
  }
  if (faults.empty()) return std::nullopt;
  throw IoError{folder, fmt::format("no run can resume from its checkpoints. To start anew, move them away. {}",
                                    fmt::join(faults, "; "))};
}

}  // namespace fulmen
