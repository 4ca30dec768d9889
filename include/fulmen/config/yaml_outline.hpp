#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

namespace fulmen::detail::config {

/// Why a file is refused, and where.
struct Refusal {
  YAML::Mark mark;
  std::string problem;
};

/// Follows yaml-cpp's parser through a file before any value is built, and throws a `Refusal` for what is not read.
class YamlOutline final : public YAML::EventHandler {
 public:
  std::optional<YAML::Mark> first_value;
  YAML::Mark last_place;

  /// Whether an alias stands for the value that begins there.
  [[nodiscard]] bool is_aliased(const YAML::Mark& mark) const { return aliased_.contains(mark.pos); }

  void OnDocumentStart(const YAML::Mark& mark) override { last_place = mark; }
  void OnDocumentEnd() override {}
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& text) override;
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override;
  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override;
  void OnSequenceEnd() override { close(); }
  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override;
  void OnMapEnd() override { close(); }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override;

 private:
  struct Value {
    YAML::anchor_t anchor;
    YAML::Mark mark;
    int depth;
    std::uint64_t bytes;  ///< Those before it while it is open, and then its own.
  };

  void open(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor);

  void close();

  void add_to_parent(const YAML::Mark& mark, int depth);

  std::uint64_t bytes_ = 0;
  std::vector<Value> open_;
  std::map<YAML::anchor_t, Value> anchored_;
  std::set<int> aliased_;
};

}  // namespace fulmen::detail::config
