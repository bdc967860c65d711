// Keeps edits in the browser's local storage. Each row has its own entry, so pages that are open
// together never undo each other's work.
//
// In Chromium all local files share one storage, so any page that is opened from the disk can read
// it. An edit is therefore encrypted, with a key made from its row's input, which only this page
// has. A page that is served by plain HTTP cannot encrypt, but has its site's own storage.

const IV_BYTES = 12;

async function cipherKey(row) {
  const input = new TextEncoder().encode(toJson([row.text, row.cells]));
  const secret = await crypto.subtle.digest("SHA-256", input);
  return crypto.subtle.importKey("raw", secret, "AES-GCM", false, ["encrypt", "decrypt"]);
}

/** The nonce and then the ciphertext, as a character for each byte. */
async function encrypted(row, text) {
  if (!crypto.subtle) return text;
  const iv = crypto.getRandomValues(new Uint8Array(IV_BYTES));
  const plain = new TextEncoder().encode(text);
  const data = await crypto.subtle.encrypt({ name: "AES-GCM", iv }, await cipherKey(row), plain);
  return [...iv, ...new Uint8Array(data)].map((byte) => String.fromCharCode(byte)).join("");
}

async function decrypted(row, text) {
  if (!crypto.subtle) return text;
  const bytes = Uint8Array.from(text, (char) => char.charCodeAt(0));
  const cipher = { name: "AES-GCM", iv: bytes.slice(0, IV_BYTES) };
  const plain = await crypto.subtle.decrypt(cipher, await cipherKey(row), bytes.slice(IV_BYTES));
  return new TextDecoder().decode(plain);
}
