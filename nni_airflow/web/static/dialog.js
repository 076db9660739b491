// A form that says what a change will do, and asks before it is made.
"use strict";
/* exported FormDialog */

class FormDialog {
  element = /** @type {HTMLDialogElement} */ (h("dialog", { class: "narrow" }));

  /**
   * Stays open, with the error's message, if `submit` fails.
   * @param {string} title
   * @param {string} effect
   * @param {[string, HTMLElement][]} fields Each with its label.
   * @param {() => Promise<unknown>} submit
   * @param {() => Promise<unknown>} refresh Shows the outcome, once the dialog has closed.
   */
  ask(title, effect, fields, submit, refresh) {
    const problem = h("div", { role: "alert" });
    const confirm = /** @type {HTMLButtonElement} */ (h("button", { class: "primary" }, title));
    /** @param {Event} event */
    const onsubmit = async (event) => {
      event.preventDefault();
      confirm.disabled = true;
      try {
        await submit();
        this.element.close();
        await refresh();
      } catch (error) {
        redraw(problem, notice("FAILED", /** @type {Error} */ (error).message));
        confirm.disabled = false;
      }
    };
    const labelled = fields.map(([name, input]) => h("label", {}, name, input));
    const choices = h("div", { class: "row" }, button("Cancel", () => this.element.close(), { class: "push" }), confirm);
    this.element.replaceChildren(h("form", { class: "stack", onsubmit }, h("h1", {}, title), h("p", {}, effect), labelled, problem, choices));
    this.element.ariaLabel = title;
    this.element.showModal();
  }
}
