#include "core/signature.h"

#include <cstring>

namespace wb {

Signature::Signature(const Call& call, AttributeMask attributes) {
  ForEachInputWord(call, [this](uint64_t word) {
    words_.push_back(word);
    return true;
  });
  for (size_t i = 0; attributes && i < call.attributes.size(); ++i) {
    if (attributes >> std::min<size_t>(i, 63) & 1) Add(call.attributes[i]);
  }
  uint64_t hash = 0;
  for (const uint64_t word : words_) hash = (hash << 7 | hash >> 57) + word;
  hash_ = hash * 0x9e3779b97f4a7c15;
}

void Signature::Add(const Attribute& attribute) {
  const std::string& text = attribute.text;
  cacheable_ &= attribute.type != Attribute::Type::kOpaque;
  words_.push_back(text.size() << 32 | attribute.items.size() << 8 |
                   static_cast<uint64_t>(attribute.type));
  words_.push_back(attribute.bits);
  for (size_t offset = 0; offset < text.size(); offset += 8) {
    uint64_t word = 0;
    std::memcpy(&word, text.data() + offset, std::min<size_t>(8, text.size() - offset));
    words_.push_back(word);
  }
  for (const Attribute& item : attribute.items) Add(item);
}

}  // namespace wb
