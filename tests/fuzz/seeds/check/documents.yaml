# A comment
base: &a {password: hunter2-hunter2}
more:
  <<: *a
  text: !tag |
    {{ x }}
---
- "b"
