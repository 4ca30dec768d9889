#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json.hpp>

#include <fulmen/policies/ipu/enums.hpp>

namespace fulmen::detail::ipu {

using Json = nlohmann::json;

/// How deep lists, dictionaries and calls may nest, in a value and in a config file.
inline constexpr int max_nesting = 8;

/// The `max_repeat_logs` that means no limit.
inline constexpr std::uint64_t no_log_limit = std::numeric_limits<std::uint64_t>::max();

/// PopTorch's keys that are present from the start, with their values.
const Json& default_values();

/// Whether PopTorch itself owns the key. All others belong to PopART and can be set freely.
bool is_poptorch_key(std::string_view key);

/// Whether a config file can hold the value.
bool is_writable(const Json& value, int depth = 1);

/// What an `Options` and its groups share.
struct Settings {
  Json values = default_values();
  std::vector<std::string> stages;           ///< the execution strategy's blocks, which PopTorch does not export
  std::optional<std::int64_t> pending_seed;  ///< set by a draft, whose seed reaches the host only once it is accepted
  bool draft = false;
  bool frozen = false;

  /// Sets all the entries or, if one is refused, none.
  void set(const Json::object_t& entries);

  void set(const std::string& key, Json value);

  void set_positive(const std::string& key, std::int64_t value);

  template <class T>
  [[nodiscard]] T get(const char* key) const {
    return values.at(key).get<T>();
  }

  /// Whether the key is present with this value.
  [[nodiscard]] bool has(const char* key, const Json& value) const { return values.value(key, Json{}) == value; }

  [[nodiscard]] Execution execution() const;
};

/// A group is a view of its `Options`, so it is never copied.
class Group {
 public:
  explicit Group(Settings& settings) : settings_{&settings} {}
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group() = default;

 protected:
  [[nodiscard]] Settings& settings() const { return *settings_; }

 private:
  Settings* settings_;
};

}  // namespace fulmen::detail::ipu
