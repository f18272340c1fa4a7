// Two things that Streamlit leaves to the browser. This runs again with each rerun, so it listens only once.
if (!window.workbenchListens) {
  window.workbenchListens = true;

  // The second click of a double click would repeat the action, or hit what the first moved under the pointer.
  // Buttons that step or zoom are meant to be pressed quickly.
  const repeatable = "[class*=st-key-timeline-], .st-key-demo-next, .st-key-demo-back";
  document.addEventListener("click", (event) => {
    const button = event.target.closest("[data-testid=stButton], [data-testid=stFormSubmitButton]");
    if (event.detail > 1 && button && !button.closest(repeatable)) {
      event.preventDefault();
      event.stopPropagation();
    }
  }, true);

  // A text area sends its text only when it is left, or on Ctrl+Enter, so a reload would lose what was being typed.
  let pause;
  document.addEventListener("input", ({ target }) => {
    if (!target.matches("[data-testid=stTextArea] textarea")) return;
    clearTimeout(pause);
    const send = new KeyboardEvent("keydown", { key: "Enter", ctrlKey: true, bubbles: true });
    pause = setTimeout(() => target.dispatchEvent(send), 400);
  });
}
