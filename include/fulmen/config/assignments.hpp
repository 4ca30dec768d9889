#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include <fulmen/config/settings.hpp>

namespace fulmen::detail::config {

/// Gives settings what the files say. A value with `${name}` or a mask waits for all files and flags.
class Assignments {
 public:
  explicit Assignments(const Settings& settings);

  void add(const Setting& setting, const YAML::Node& value, const std::string& where);

  /// For a setting that gets a later value.
  void forget(const Setting& setting);

  /// After the last flag.
  void finish();

 private:
  struct Waiting {
    YAML::Node value;
    std::string where;
  };

  static bool is_written_as(const YAML::Node& value, const State& state);

  void resolve(const Setting& setting);

  std::string expanded(std::string_view rest, const Setting& setting, const std::string& where);

  /// The text that `${name}` stands for in the value of `setting`.
  std::string referred(std::string_view name, const Setting& setting, const std::string& where);

  const Settings& settings_;
  std::map<const Setting*, Waiting> waiting_;
  std::map<const Setting*, std::string> masked_;  ///< With the place that masks each.
  std::set<const Setting*> resolving_;
  std::size_t referred_bytes_ = 0;
};

}  // namespace fulmen::detail::config
