//! The page's style sheet, for light and for dark.

pub const STYLE: &str = "
:root{color-scheme:light dark;--paper:#fff;--ink:#1c1e21;--faint:#656c76;--rule:#dde1e6;--band:#f4f6f8;
--link:#0b5cad;--grew:#c62828;--shrank:#1560bd;--warning:#8a5a00;--mark:#fff3bf;
--code:13px/1.5 'DejaVu Sans Mono',Menlo,Consolas,monospace}
@media(prefers-color-scheme:dark){:root{--paper:#15171a;--ink:#e2e5e9;--faint:#98a0aa;--rule:#33383f;
--band:#1e2126;--link:#79b8ff;--grew:#ff8a80;--shrank:#82b1ff;--warning:#e3b341;--mark:#4a3f10}}
html{scroll-padding-top:64px}
body{margin:0;background:var(--paper);color:var(--ink);font:14px/1.5 system-ui,sans-serif}
main{padding:0 20px 60px}
nav{position:sticky;top:0;z-index:2;display:flex;flex-wrap:wrap;gap:4px 18px;align-items:center;
padding:9px 20px;background:var(--band);border-bottom:1px solid var(--rule)}
nav output{margin-left:auto;color:var(--faint)}
input,button{font:inherit}
a{color:var(--link);text-decoration:none}
a:hover{text-decoration:underline}
h1{font-size:21px;margin:18px 0 8px;overflow-wrap:anywhere}
h2{font-size:17px;margin:28px 0 6px}
h3{font:var(--code);font-weight:bold;margin:20px 0 4px;overflow-wrap:anywhere}
p{margin:6px 0}
dl{display:grid;grid-template-columns:max-content 1fr;gap:1px 18px;margin:0 0 6px}
dt,.faint{color:var(--faint)}
dd{margin:0;overflow-wrap:anywhere}
pre{font:var(--code);white-space:pre-wrap;margin:4px 0}
summary{cursor:pointer}
.grew{color:var(--grew)}
.shrank{color:var(--shrank)}
.warning{color:var(--warning)}
#zoomed{position:sticky;top:46px;z-index:1;display:flex;gap:14px;align-items:center;min-height:28px;
padding:3px 8px;background:var(--band);border:1px solid var(--rule)}
#zoomed-title{flex:1;font:var(--code);overflow-wrap:anywhere}
#zoomed.unused{visibility:hidden}
#graph>svg{display:block}
#functions,article{overflow-x:auto}
table{border-collapse:collapse;font:var(--code)}
th,td{padding:0 8px;text-align:right;white-space:nowrap}
th{color:var(--faint);font-weight:normal;border-bottom:1px solid var(--rule)}
.name,.module,.code,.links{text-align:left}
.module{color:var(--faint);max-width:22ch;overflow:hidden;text-overflow:ellipsis}
.code{white-space:pre;width:100%}
.links a{margin-right:12px;font:13px system-ui,sans-serif}
#functions tbody tr:hover,.tree p:hover,.tree summary:hover{background:var(--band)}
#functions:not(.whole) .more:not(:target),#functions .unmatched:not(:target){display:none}
article tr{background:rgb(255 90 40/calc(var(--heat,0)*.4))}
tr:target,.tree :target,article:target h3{background:var(--mark)}
.tree{font:var(--code);white-space:nowrap;overflow-x:auto;padding-left:22px}
.tree p{margin:0}
.tree i{display:inline-block;width:9ch;margin-right:1ch;font-style:normal;text-align:right}
.tree .heading{color:var(--faint)}
.tree .name{color:inherit}
.tree summary{list-style-position:outside}
.tree details>div{padding-left:16px;border-left:1px solid var(--rule)}
";
