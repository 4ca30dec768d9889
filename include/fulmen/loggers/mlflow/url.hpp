#pragma once

#include <memory>
#include <new>
#include <optional>
#include <string>

#include <curl/curl.h>

namespace fulmen::detail::mlflow {

/// Frees whatever libcurl has made.
struct CurlFree {
  void operator()(CURL* handle) const { curl_easy_cleanup(handle); }
  void operator()(CURLU* url) const { curl_url_cleanup(url); }
  void operator()(curl_slist* list) const { curl_slist_free_all(list); }
  void operator()(char* text) const { curl_free(text); }
};

inline std::string percent_encoded(const std::string& text) {
  const std::unique_ptr<char, CurlFree> encoded{curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size()))};
  if (!encoded) throw std::bad_alloc{};
  return encoded.get();
}

/// The parts of an HTTP or HTTPS address, as libcurl reads them.
struct Url {
  std::string origin;  ///< As "https://host:443".
  std::string plain;   ///< Without a name, password, query or final slash.
  std::string path;    ///< Without a final slash.
  std::string user;
  std::string password;

  static std::optional<Url> parse(const std::string& text) {
    if (!text.starts_with("http://") && !text.starts_with("https://")) return std::nullopt;
    const std::unique_ptr<CURLU, CurlFree> url{curl_url()};
    if (curl_url_set(url.get(), CURLUPART_URL, text.c_str(), 0) != CURLUE_OK) return std::nullopt;
    const auto part = [&](CURLUPart which, unsigned flags = 0) {
      char* found = nullptr;
      curl_url_get(url.get(), which, &found, flags);
      const std::unique_ptr<char, CurlFree> owner{found};
      return std::string{found != nullptr ? found : ""};
    };
    const std::string machine = part(CURLUPART_SCHEME) + "://" + part(CURLUPART_HOST);
    const std::string port = part(CURLUPART_PORT);
    std::string path = part(CURLUPART_PATH);
    path.erase(path.find_last_not_of('/') + 1);
    return Url{.origin = machine + ':' + part(CURLUPART_PORT, CURLU_DEFAULT_PORT),
               .plain = machine + (port.empty() ? "" : ":") + port + path,
               .path = path,
               .user = part(CURLUPART_USER, CURLU_URLDECODE),
               .password = part(CURLUPART_PASSWORD, CURLU_URLDECODE)};
  }
};

}  // namespace fulmen::detail::mlflow
