// What this browser remembers. Storage is kept apart for each port, unlike cookies.

const unstored = new Map(); // where the browser forbids storage, it lasts until the page is closed

export function recall(name) {
  try {
    return localStorage.getItem(`keepline.${name}`) ?? unstored.get(name);
  } catch {
    return unstored.get(name);
  }
}

export function remember(name, value) {
  try {
    localStorage.setItem(`keepline.${name}`, value);
  } catch {
    unstored.set(name, value);
  }
}
