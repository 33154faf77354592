// Runs before the page is drawn, so that a chosen theme does not flash the other first.
document.documentElement.dataset.theme =
  localStorage.getItem("onward.theme") ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
