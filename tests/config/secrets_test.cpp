#include "support/pch.hpp"

#include <fulmen/base/passwords.hpp>
#include <fulmen/config.hpp>

#include "support/files.hpp"
#include "support/line.hpp"
#include "support/temp_dir.hpp"
#include "support/warnings.hpp"

namespace secrets_test {

namespace {

using namespace fulmen;
using Catch::Matchers::ContainsSubstring;
using fulmen::detail::without_passwords;

struct Access {
  int retries = 0;
  std::string server;
  Secret token;
};

Access access_from(const std::vector<std::string>& words, const Access& defaults = {}) {
  std::vector<const char*> pointers{"program"};
  for (const std::string& word : words) pointers.push_back(word.c_str());
  return parse_config(static_cast<int>(pointers.size()), pointers.data(), defaults);
}

TEST_CASE("The password of a URL is masked, and nothing else", "[config]") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"https://user:hunter2@host", "https://user:***@host"},
      {"postgresql+psycopg2://me@work:h@n:t/r#2@host:5432/db", "postgresql+psycopg2://me@work:***@host:5432/db"},
      {"redis://:1234@host", "redis://:***@host"},
      {"https://user:hunter 2@host", "https://user:***@host"},
      {"use a://b:c@d,e://f:g@h or mail i@j", "use a://b:***@d,e://f:***@h or mail i@j"},
      {"jdbc:mysql://host/db?user=me&Password=hunter2&ssl=1", "jdbc:mysql://host/db?user=me&Password=***&ssl=1"},
      {"https://bob:123/hunter@host/x", "https://bob:***@host/x"},
      {"https://ghp_token@github.com/a@b", "https://***@github.com/a@b"},
      {"https://ghp_token@host:443/a", "https://***@host:443/a"},
      {"https://ghp_token:x-oauth-basic@host", "https://***:x-oauth-basic@host"},
      {"https://host/?a=1&api-key=x&pass=y#id_token=z", "https://host/?a=1&api-key=***&pass=***"},
      {"host=db password=hunter2 key=7", "host=db password=*** key=7"},
      {"Server=db;Pwd=hunter2;", "Server=db;Pwd=***;"},
      {"https://host/a?access_token=hunter2", "https://host/a?access_token=***"}};
  for (const auto& [text, expected] : cases) CHECK(without_passwords(text) == expected);
  for (const char* text : {"https://host:8080/pkg@1", "http://[::1]:80/a@b", "ssh://git@host:22", "a:b@c", "://",
                           "file:///c:/a@b", "http://host:80 or mail i@j", "s3://bucket/token=7?max_tokens=8"})
    CHECK(without_passwords(text) == text);

  std::mt19937 random{7};
  for (int round = 0; round < 500; ++round) {
    constexpr std::string_view letters = "@:/?#%&=[]!$7Z";
    std::string password = "Z";
    for (auto count = random() % 12; count > 0; --count) password += letters[random() % letters.size()];
    if (password.find("://") != std::string::npos) continue;
    CHECK(without_passwords("https://user:" + password + "@host/a") == "https://user:***@host/a");
  }
}

struct Tracked : support::Line {
  explicit Tracked(const std::string& password) {
    const std::string url = "https://user:" + password + "@host";
    save_hyperparameters({{"by_hand", url},
                          {"config", config_state(Access{.server = url, .token = password})},
                          {"nested", State{{"mirrors", std::vector{url}}}},
                          {"token", Secret{password}}});
  }
  torch::Tensor training_step(const support::Batch& batch) { return loss(batch); }
  auto configure_optimizers() { return optim::SGD{parameters()}; }
};

TEST_CASE("No file of a run holds a password, and the run resumes with a new one", "[config]") {
  const support::TempDir dir;
  const support::Warnings warnings;
  const auto fit = [&](const std::string& password, int steps, const RunOptions& options) {
    Tracked model{password};
    auto trainer = Trainer<>{{.max_steps = steps}}.with(CsvLogger{dir / "csv"}, TensorBoardLogger{dir / "board"});
    auto run = trainer.start(model, options);
    run.fit(support::batches(4));
    run.save_checkpoint(dir / (password.substr(6) + ".ckpt"));
    CHECK(model.hparams().at("by_hand").as<std::string>() == "https://user:" + password + "@host");
  };
  fit("hunter2", 4, {});
  fit("hunter3", 8, {.ckpt_path = dir / "2.ckpt"});
  for (const std::string& warning : support::Warnings::messages())
    CHECK_THAT(warning, !ContainsSubstring("hyperparameter"));
  std::multiset<std::string> with_mask;
  for (const auto& file : std::filesystem::recursive_directory_iterator{dir.path()}) {
    const std::string bytes = file.is_regular_file() ? support::read_bytes(file) : "";
    CAPTURE(file.path());
    CHECK(bytes.find("hunter") == std::string::npos);
    if (bytes.find("https://user:***@host") != std::string::npos)
      with_mask.insert(file.path().filename().string().substr(0, 6));
  }
  for (const char* start : {"2.ckpt", "3.ckpt", "events", "hparam"}) CHECK(with_mask.contains(start));
}

TEST_CASE("A saved config asks for its secrets again, and messages do not show them", "[config]") {
  const std::string url = "https://user:hunter2@host";
  const Access given = access_from({"--retries", "3", "--server", url, "--token", "hunter2"});
  CHECK(std::pair{given.server, given.token.reveal()} == std::pair<std::string, std::string>{url, "hunter2"});
  const std::string printed = fulmen::detail::config::config_text(config_state(given));
  CHECK(printed == "retries: 3\nserver: \"https://user:***@host\"\ntoken: \"***\"\n");

  const support::TempDir dir;
  const std::string file = dir / "run.yaml";
  support::write_bytes(file, printed);
  CHECK_THROWS_WITH(access_from({"--config", file}), ContainsSubstring("run.yaml:2") && ContainsSubstring("--server"));
  CHECK_THROWS_WITH(access_from({"--config", file, "--server", url}), ContainsSubstring("--token"));
  for (const Access& again : {access_from({"--config", file, "--server", url, "--token", "hunter2"}),
                              access_from({"--config", file}, {.server = url, .token = "hunter2"})}) {
    CHECK(std::tie(again.retries, again.server, again.token.reveal()) ==
          std::tie(given.retries, url, given.token.reveal()));
  }

  support::write_bytes(file, "token: hunter2\nserver: a/${token}");
  const std::string long_url = "https://user:hunter2" + std::string(200, 'x') + "@host";
  for (const auto& words : std::vector<std::vector<std::string>>{
           {url}, {"--retries", long_url}, {"--server " + long_url}, {"--config", url}, {"--config", file}}) {
    CHECK_THROWS_WITH(access_from(words), !ContainsSubstring("hunter"));
  }
  const support::Warnings warnings;
  warn("cannot reach " + url);
  CHECK(support::Warnings::messages() == std::vector<std::string>{"cannot reach https://user:***@host"});
}

}  // namespace

}  // namespace secrets_test
