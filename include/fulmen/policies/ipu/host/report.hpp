#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include <fulmen/policies/ipu/stage_model.hpp>

namespace fulmen::detail::ipu {

/// The file `profile.pop`, with the newest figures of each stage model that has run.
class Report {
 public:
  static void make_folder(const std::filesystem::path& folder);

  void add(const std::string& name, const Usage& usage, const Options& options, bool training);

  void write(const std::filesystem::path& folder, std::string_view runtime) const;

 private:
  Json models_ = Json::object();
};

}  // namespace fulmen::detail::ipu
