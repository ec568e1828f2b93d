<?xml version="1.0"?>
<testsuites><testsuite name="s"><properties><property name="p"/></properties>
<testcase classname="c" name="a&amp;&#233;"/><testcase name="b" status="notrun"><skipped message="m"/></testcase>
<testcase name="f"><failure message="Failed"><![CDATA[x < y]]></failure><system-out>last &lt; line</system-out></testcase>
</testsuite></testsuites>
